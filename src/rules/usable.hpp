#pragma once

#include <algorithm>
#include <cfloat>

namespace gradclip {

// Whether a rule may learn from this norm. The upper bound keeps its square finite.
inline bool usable(double norm) { return norm > 0 && norm < 0x1p500; }

// A rule that has held gradients far down for this many steps in a row says so.
inline constexpr int kStarvedSteps = 50;

// A loaded state may hold any magnitudes. What follows from it must be fit to load again.
inline double held(double value) { return std::clamp(value, 0.0, DBL_MAX); }

}  // namespace gradclip
