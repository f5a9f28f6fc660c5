#pragma once

#include <algorithm>
#include <cfloat>

#include "core/require.hpp"
#include "gradclip/rule.hpp"

namespace gradclip {

// Whether a rule may learn from this norm. The upper bound keeps its square finite.
inline bool usable(double norm) { return norm > 0 && norm < 0x1p500; }

// ZClip and AdaGC learn from what they let through, and so cannot follow a rise. Once they cut this
// much on average, they learn from the norm itself, up to so many times their own average.
inline constexpr double kHarmfulShare = 0.3;
inline constexpr double kLargestRise = 16;

// A loaded state may hold any magnitudes. What follows from it must be fit to load again.
inline double held(double value) { return std::clamp(value, 0.0, DBL_MAX); }

inline double extra_in(const Learned& learned, const std::string& name, double otherwise = 0) {
  const auto found = learned.extras.find(name);
  const double value = found == learned.extras.end() ? otherwise : found->second;
  require(value >= 0 && value <= DBL_MAX, "the rule's state holds a negative or non-finite number");
  return value;
}

}  // namespace gradclip
