// Hands a kernel to a device, or to the serial simulation behind kSimulatedDevice.
#pragma once

#include <algorithm>
#include <vector>

#include "core/ieee_mode.hpp"
#include "cuda/launch.hpp"
#include "cuda/simulated.hpp"

namespace gradclip::cuda {

struct SimulatedBlock {
  static constexpr std::int64_t kMost = 7;  // Few and odd, so that shares start within tensors.
  int index;
  int count;
  std::int64_t* shared;

  template <class Body>
  void each(Body body) const {
    for (int thread = 0; thread < kThreads; ++thread) body(thread);
  }
};

template <class Kernel>
void submit(const Queue& queue, const Kernel& kernel, std::int64_t most_blocks) {
  if (queue.device != kSimulatedDevice) return launch(queue, kernel, most_blocks);
  const IeeeMode mode;
  const auto count = static_cast<int>(std::min(most_blocks, SimulatedBlock::kMost));
  for (int index = 0; index < count; ++index) {
    std::vector<std::int64_t> shared(Kernel::kSharedWords, -1);  // A device does not zero it.
    SimulatedBlock block{index, count, shared.data()};
    kernel.run(block);
  }
}

// Submits a kernel that gives one thread to each of `count` items.
template <class Kernel>
void submit_items(const Queue& queue, const Kernel& kernel, std::int64_t count) {
  if (count != 0) submit(queue, kernel, (count + kThreads - 1) / kThreads);
}

// Submits the kernel over its table, unless that is empty, and empties the table.
template <class Kernel>
void flush_table(const Queue& queue, Kernel& kernel) {
  if (kernel.table.count != 0) submit(queue, kernel, kernel.table.tiles);
  kernel.table.count = kernel.table.tiles = 0;
}

}  // namespace gradclip::cuda
