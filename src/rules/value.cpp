#include <cmath>

#include "core/require.hpp"
#include "gradclip/rules.hpp"
#include "rules/by_name.hpp"

namespace gradclip {

Value::Value(double limit, double order) : action_{.clamp = limit}, order_(order) {
  require(limit >= 0, "The limit must be zero or more, and not NaN.");
  require(!std::isnan(order), "The norm's order must not be NaN.");
}

std::shared_ptr<Rule> Value::make(const SettingsByName& settings) {
  return std::make_shared<Value>(number_setting(settings, "limit"),
                                 number_setting(settings, "norm_type"));
}

}  // namespace gradclip
