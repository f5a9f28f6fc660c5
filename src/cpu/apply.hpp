#pragma once

#include "cpu/table.hpp"
#include "gradclip/view.hpp"

namespace gradclip::cpu {

// Multiplies scalars [begin, end) of a view.
void scale_slice(const Kernels& set, const View& view, std::int64_t begin, std::int64_t end,
                 double factor);

// The memory floor for benchmarks: a bare read, a bare read-and-write (which changes signs), or
// one after the other.
void touch(std::span<const View> views, bool read, bool rewrite);

}  // namespace gradclip::cpu
