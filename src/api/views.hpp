// From a C++ caller's views to the engine's gradients.
#pragma once

#include <optional>

#include "gradclip/cuda.hpp"
#include "reduce/gradients.hpp"

namespace gradclip {

struct Memory {
  std::optional<cuda::Queue> queue;  // Without one, the host's.
  std::shared_ptr<Device> device = host_device();

  // Throws std::invalid_argument for views that cannot be read, or written where that is asked.
  [[nodiscard]] std::shared_ptr<Executor> executor(const std::vector<View>& views,
                                                   bool writable) const;
  // The same, but the error is deferred.
  [[nodiscard]] Gradients gradients(const std::vector<View>& views, bool writable) const;
};

}  // namespace gradclip
