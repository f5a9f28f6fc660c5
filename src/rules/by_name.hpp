// Helpers for creating rules by name; see `make_rule` in gradclip/rules.hpp.
#pragma once

#include "gradclip/rules.hpp"

namespace gradclip {

// Each returns one setting, and throws std::invalid_argument if it is missing. `count_setting` also
// throws if the value is not a whole number.
double number_setting(const SettingsByName& settings, const std::string& name);
std::int64_t count_setting(const SettingsByName& settings, const std::string& name);

// Returns the rule for a group that was given none. It measures the L2 norm, and clips nothing.
std::shared_ptr<Rule> measuring_rule();

}  // namespace gradclip
