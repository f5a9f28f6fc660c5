#include "rules/by_name.hpp"

#include <cmath>
#include <stdexcept>

#include "core/names.hpp"

namespace gradclip {

std::shared_ptr<Rule> make_rule(std::string_view name, const SettingsByName& settings) {
  for (const BuiltInRule& rule : kBuiltInRules) {
    if (rule.name == name) return rule.make(settings);
  }
  throw std::invalid_argument("There is no built-in rule " + in_quotes(std::string(name)) + ".");
}

double number_setting(const SettingsByName& settings, const std::string& name) {
  const auto found = settings.find(name);
  if (found == settings.end()) {
    throw std::invalid_argument("The rule needs the setting " + in_quotes(name) + ".");
  }
  return found->second;
}

std::int64_t count_setting(const SettingsByName& settings, const std::string& name) {
  const double value = number_setting(settings, name);
  if (value != std::floor(value) || std::fabs(value) > 0x1p53) {
    throw std::invalid_argument(name + " must be a whole number up to 2^53.");
  }
  return static_cast<std::int64_t>(value);
}

std::shared_ptr<Rule> measuring_rule() { return std::make_shared<Norm>(kInfinity); }

}  // namespace gradclip
