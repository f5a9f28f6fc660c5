// Brock et al., "High-Performance Large-Scale Image Recognition Without Normalization",
// arXiv 2102.06171.
#include <algorithm>
#include <cmath>

#include "core/require.hpp"
#include "gradclip/rules.hpp"
#include "rules/usable.hpp"

namespace gradclip {

AGC::AGC(double ratio, double eps) : ratio_(ratio), eps_(eps) {
  require(usable(ratio), "AGC: ratio must be positive and finite");
  require(usable(eps), "AGC: eps must be positive and finite, or zero weights could never train");
}

void AGC::factors(std::span<const double> weight_squares, std::span<const double> gradient_squares,
                  std::span<double> out) const {
  require(weight_squares.size() == out.size() && gradient_squares.size() == out.size(),
          "AGC needs one weight sum and one gradient sum for each factor");
  for (std::size_t i = 0; i < out.size(); ++i) {
    out[i] = factor(std::sqrt(weight_squares[i]), std::sqrt(gradient_squares[i]));
  }
}

double AGC::factor(double weight_norm, double gradient_norm) const {
  const double limit = ratio_ * std::max(weight_norm, eps_);
  return gradient_norm > limit ? limit / gradient_norm : 1;
}

Action AGC::decide(const Measurements& measured) {
  require(measured.weight_row_norms.size() == measured.row_norms.size(),
          "AGC needs one weight norm for each row");
  Action action;
  action.factors.resize(measured.row_norms.size());
  std::ranges::transform(
      measured.weight_row_norms, measured.row_norms, action.factors.begin(),
      [this](double weight, double gradient) { return factor(weight, gradient); });
  return action;
}

std::vector<Setting> AGC::settings() const { return {{"ratio", ratio_}, {"eps", eps_}}; }

}  // namespace gradclip
