// What a device decides from a message, worked out on the host: for the report, after the fact.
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

// To the nearest, also where the program flushes subnormals. Past the range it is inf.
float to_float32(double value);

}  // namespace gradclip
