// The memory floor, for benchmarks: the traffic of a pass with next to no arithmetic. It is built
// into the Python module only, and is no part of the library.
#pragma once

#include <span>

#include "gradclip/view.hpp"

namespace gradclip::bench {

// A bare read, a bare read-and-write (which changes signs), or one after the other. It uses the
// same threads and the same width of vector as the real passes.
void touch(std::span<const View> views, bool read, bool rewrite);

}  // namespace gradclip::bench
