// Writes reports as JSON. Only log/json.cpp and state/json.cpp include the JSON library, which is
// slow to compile.
#pragma once

#include "step/report.hpp"

namespace gradclip {

std::string report_json(const StepRecord& record);

// Returns the step log's line, without its line end. `name` may be empty.
std::string log_json(const StepRecord& record, const std::string& name);

// Returns the members of a JSON object, or no fields for "". Throws std::invalid_argument for other
// text.
std::vector<Field> fields_of(const std::string& text);
// Returns the fields as a JSON object. Their buffers must be on the host.
std::string json_object(const std::vector<Field>& fields);

// Each returns one value as JSON. A number that is not finite becomes null.
std::string json_value(double number);
std::string json_value(const std::string& text);

}  // namespace gradclip
