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
    const double limit = ratio_ * std::max(std::sqrt(weight_squares[i]), eps_);
    const double norm = std::sqrt(gradient_squares[i]);
    out[i] = norm > limit ? limit / norm : 1;
  }
}

}  // namespace gradclip
