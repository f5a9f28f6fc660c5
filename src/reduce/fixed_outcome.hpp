// Computes on the host the decision that a device makes from a reduced message. Reports are filled
// in from this result.
#pragma once

#include <vector>

#include "core/fixed_limits.hpp"

namespace gradclip {

struct FixedOutcome {
  bool refused = false;
  bool overflow = false;
  bool skip = false;
  double norm = NAN;
  std::vector<GroupOutcome> groups;
};

FixedOutcome decide_fixed(const std::int64_t* message, const FixedLimits& limits, double peak,
                          double loss_scale);

// Rounds to the nearest float32, even if the program flushes subnormals. A value above float32's
// range becomes inf.
float to_float32(double value);

}  // namespace gradclip
