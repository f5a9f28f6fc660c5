#include <algorithm>

#include "cuda/statistics_kernel.hpp"
#include "cuda/submit.hpp"

namespace gradclip::cuda {

void save_statistics(const Queue& queue, std::span<const NormLayer> layers, bool restore) {
  while (!layers.empty()) {
    const int count = std::min<std::int64_t>(std::ssize(layers), SaveStatistics::kMostLayers);
    SaveStatistics kernel{count, restore, {}};
    std::ranges::copy(layers.first(count), kernel.layers);
    submit(queue, kernel, count);
    layers = layers.subspan(count);
  }
}

}  // namespace gradclip::cuda
