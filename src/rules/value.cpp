#include <cmath>

#include "core/require.hpp"
#include "gradclip/rules.hpp"

namespace gradclip {

Value::Value(double limit, double order) : action_{.clamp = limit}, order_(order) {
  require(limit >= 0, "the limit must be zero or more, and not NaN");
  require(!std::isnan(order), "the norm's order is NaN");
}

}  // namespace gradclip
