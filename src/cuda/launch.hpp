// The boundary to the CUDA runtime: launch.cu implements it, or absent.cpp in a build without CUDA.
//
// A kernel is a struct of arguments whose `run` does one block's work, in code that the host
// compiles too. A Block offers `index`, `count`, `shared` memory, and `each(body)`, which runs
// `body(thread)` on all its threads and then waits for them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/budget_kernels.hpp"
#include "cuda/measure_kernels.hpp"
#include "cuda/message_kernels.hpp"
#include "cuda/row_kernels.hpp"
#include "cuda/statistics_kernel.hpp"
#include "cuda/write_kernels.hpp"

namespace gradclip::cuda {

// Queues the kernel on `most_blocks` blocks, or on as many as the device runs at once if fewer.
template <class Kernel>
void launch(const Queue& queue, const Kernel& kernel, std::int64_t most_blocks);

// Queues a copy. Either side may be host memory.
void queue_copy(const Queue& queue, void* to, const void* from, std::size_t bytes);

// Queues the zeroing of device memory.
void queue_zero(const Queue& queue, void* memory, std::size_t bytes);

// Returns when all that is in the queue has run.
void wait_for(const Queue& queue);

// Each file that defines `launch` ends with this macro.
#define GRADCLIP_INSTANTIATE_LAUNCH                                             \
  template void launch(const Queue&, const Measure<0>&, std::int64_t);          \
  template void launch(const Queue&, const Measure<1>&, std::int64_t);          \
  template void launch(const Queue&, const Measure<2>&, std::int64_t);          \
  template void launch(const Queue&, const StartMessage&, std::int64_t);        \
  template void launch(const Queue&, const Merge<std::int64_t>&, std::int64_t); \
  template void launch(const Queue&, const Merge<double>&, std::int64_t);       \
  template void launch(const Queue&, const Finish&, std::int64_t);              \
  template void launch(const Queue&, const Decide&, std::int64_t);              \
  template void launch(const Queue&, const Admit&, std::int64_t);               \
  template void launch(const Queue&, const LearnShares&, std::int64_t);         \
  template void launch(const Queue&, const SaveStatistics&, std::int64_t);      \
  template void launch(const Queue&, const Scale&, std::int64_t);               \
  template void launch(const Queue&, const Clamp&, std::int64_t);               \
  template void launch(const Queue&, const RowSquares&, std::int64_t);          \
  template void launch(const Queue&, const ScaleRows&, std::int64_t);

}  // namespace gradclip::cuda
