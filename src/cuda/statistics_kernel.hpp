// The kernel that saves or restores the running statistics of normalization layers.
#pragma once

#include "core/statistics.hpp"
#include "cuda/tiles.hpp"
#include "gradclip/cuda.hpp"

namespace gradclip::cuda {

// One block takes a whole layer. The layers are passed as a kernel argument, so a captured graph
// keeps its own copy of them.
struct SaveStatistics {
  static constexpr int kSharedWords = 1;
  static constexpr int kMostLayers = 400;  // Keeps the arguments under the 32 KB limit.
  int count;
  bool restore;
  NormLayer layers[kMostLayers];

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    std::int64_t& nonfinite_threads = block.shared[0];
    for (int index = block.index; index < count; index += block.count) {
      const NormLayer& layer = layers[index];
      block.each([&](int thread) {
        if (thread == 0) nonfinite_threads = 0;
      });
      block.each([&](int thread) {
        if (!layer.is_finite(thread, kThreads)) combine(nonfinite_threads, 1, /*sum=*/true);
      });
      block.each(
          [&](int thread) { layer.update(nonfinite_threads == 0, restore, thread, kThreads); });
    }
  }
};

// Saves the statistics of each finite layer in the memory of a GPU. With `restore`, the other
// layers get their saved statistics back. One launch serves up to kMostLayers layers.
void save_statistics(const Queue& queue, std::span<const NormLayer> layers, bool restore);

}  // namespace gradclip::cuda
