#include "core/statistics.hpp"

namespace gradclip {

void save_statistics(std::span<const NormLayer> layers, bool restore) {
  for (const NormLayer& layer : layers) layer.update(layer.is_finite(0, 1), restore, 0, 1);
}

}  // namespace gradclip
