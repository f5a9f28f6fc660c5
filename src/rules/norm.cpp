#include <cmath>

#include "core/require.hpp"
#include "gradclip/rules.hpp"
#include "rules/by_name.hpp"

namespace gradclip {

Norm::Norm(double max_norm, double order, double eps)
    : action_{.limit = max_norm, .eps = eps}, order_(order) {
  require(max_norm >= 0, "max_norm must be zero or more, and not NaN.");
  require(eps >= 0 && eps < kInfinity, "eps must be finite, and zero or more.");
  require(!std::isnan(order), "The norm's order must not be NaN.");
}

std::shared_ptr<Rule> Norm::make(const SettingsByName& settings) {
  return std::make_shared<Norm>(number_setting(settings, "max_norm"),
                                number_setting(settings, "norm_type"),
                                number_setting(settings, "eps"));
}

}  // namespace gradclip
