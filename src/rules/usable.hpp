#pragma once

namespace gradclip {

// Whether a rule may learn from this norm. The upper bound keeps its square finite.
inline bool usable(double norm) { return norm > 0 && norm < 0x1p500; }

}  // namespace gradclip
