#pragma once

#include "cpu/pieces.hpp"

namespace gradclip::cpu {

void scale_slice(const Kernels& set, const Slice& slice, double factor);

}  // namespace gradclip::cpu
