// Reports as JSON. Only json.cpp and state.cpp include the JSON library, which is slow to compile.
#pragma once

#include "step/report.hpp"

namespace gradclip {

std::string report_json(const StepRecord& record);

// The step log's line, without its line end. `name` may be empty.
std::string log_json(const StepRecord& record, const std::string& name);

// The members of a JSON object, or none for "". Throws std::invalid_argument for other text.
std::vector<Field> fields_of(const std::string& text);
// The fields' buffers are on the host.
std::string json_object(const std::vector<Field>& fields);

// One number or string as JSON. A number that is not finite becomes null.
std::string json_value(double number);
std::string json_value(const std::string& text);

}  // namespace gradclip
