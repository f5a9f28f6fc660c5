#include <cmath>

#include "core/require.hpp"
#include "gradclip/rules.hpp"

namespace gradclip {

Norm::Norm(double max_norm, double order, double eps)
    : action_{.limit = max_norm, .eps = eps}, order_(order) {
  require(max_norm >= 0, "max_norm must be zero or more, and not NaN");
  require(eps >= 0 && eps < kInfinity, "eps must be finite, and zero or more");
  require(!std::isnan(order), "the norm's order is NaN");
}

}  // namespace gradclip
