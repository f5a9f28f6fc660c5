// Reports as JSON. Only json.cpp and state.cpp include the JSON library, which is slow to compile.
#pragma once

#include <string_view>

#include "history/report.hpp"

namespace gradclip {

std::string report_json(const StepRecord& record);

// The step log's line, without its line end. `name` may be empty.
std::string log_json(const StepRecord& record, const std::string& name);

// The members of both objects. Either may be empty. Throws std::invalid_argument for other text.
std::string merged_objects(const std::string& first, const std::string& second);
std::string json_object(const NamedNumbers& numbers);
bool is_json(std::string_view text);

}  // namespace gradclip
