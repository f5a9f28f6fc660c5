// The boundary to the CUDA runtime: launch.cu implements it, or absent.cpp in a build without CUDA.
#pragma once

#include <cstdint>

#include "cuda/kernels.hpp"

namespace gradclip::cuda {

// Queues the kernel on `most_blocks` blocks, or on as many as the device runs at once if fewer.
template <class Kernel>
void launch(const Queue& queue, const Kernel& kernel, std::int64_t most_blocks);

// Closes each file that defines `launch`.
#define GRADCLIP_INSTANTIATE_LAUNCH                                    \
  template void launch(const Queue&, const Measure<0>&, std::int64_t); \
  template void launch(const Queue&, const Measure<1>&, std::int64_t); \
  template void launch(const Queue&, const Measure<2>&, std::int64_t); \
  template void launch(const Queue&, const Fold&, std::int64_t);       \
  template void launch(const Queue&, const Finish&, std::int64_t);     \
  template void launch(const Queue&, const Scale&, std::int64_t);      \
  template void launch(const Queue&, const Clamp&, std::int64_t);

}  // namespace gradclip::cuda
