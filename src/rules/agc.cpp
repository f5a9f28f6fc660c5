// Brock et al., "High-Performance Large-Scale Image Recognition Without Normalization",
// arXiv 2102.06171.
#include <algorithm>

#include "core/require.hpp"
#include "gradclip/rules.hpp"
#include "rules/by_name.hpp"
#include "rules/learning.hpp"

namespace gradclip {

AGC::AGC(double ratio, double eps) : ratio_(ratio), eps_(eps) {
  require(is_usable(ratio), "AGC's ratio must be positive and finite.");
  require(is_usable(eps),
          "AGC's eps must be positive and finite, or zero weights could never train.");
}

std::shared_ptr<Rule> AGC::make(const SettingsByName& settings) {
  return std::make_shared<AGC>(number_setting(settings, "ratio"), number_setting(settings, "eps"));
}

Action AGC::decide(const Measurements& measured) {
  require(measured.weight_row_norms.size() == measured.row_norms.size(),
          "AGC needs one weight norm for each row.");
  Action action{.factors = std::vector(measured.row_norms.size(), 1.0)};
  for (std::size_t i = 0; i < action.factors.size(); ++i) {
    const double limit = ratio_ * std::max(measured.weight_row_norms[i], eps_);
    if (measured.row_norms[i] > limit) action.factors[i] = limit / measured.row_norms[i];
  }
  return action;
}

std::vector<Setting> AGC::settings() const {
  return {{.name = "ratio", .value = ratio_}, {.name = "eps", .value = eps_}};
}

}  // namespace gradclip
