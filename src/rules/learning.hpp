// What the rules that learn from earlier steps have in common.
#pragma once

#include <algorithm>
#include <cfloat>

#include "gradclip/rule.hpp"

namespace gradclip {

// Returns whether a rule may learn from this norm. The upper bound keeps its square finite.
inline bool is_usable(double norm) { return norm > 0 && norm < 0x1p500; }

// ZClip and AdaGC learn from the clipped norms, and so cannot follow a lasting rise. Once they cut
// `kHarmfulShare` on average, they learn from the unclipped norm, up to `kLargestRise` times their
// own average.
inline constexpr double kHarmfulShare = 0.3;
inline constexpr double kLargestRise = 16;

// Returns the nearest value that a state may hold. A loaded state can have any magnitudes, and what
// a rule computes from them must still load again.
inline double storable(double value) { return std::clamp(value, 0.0, DBL_MAX); }

// Returns one of a state's `extras`, or `otherwise` if the state lacks it. Throws
// std::invalid_argument if it is negative or not finite.
double extra_in(const Learned& learned, const std::string& name, double otherwise = 0);

}  // namespace gradclip
