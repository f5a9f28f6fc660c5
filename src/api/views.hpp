// Turns a C++ caller's views into the gradients that the engine takes.
#pragma once

#include <optional>

#include "gradclip/cuda.hpp"
#include "reduce/gradients.hpp"

namespace gradclip {

// The memory in which a caller's views lie.
struct Memory {
  std::optional<cuda::Queue> queue;  // It is set for a GPU's memory.
  std::shared_ptr<Device> device = host_device();

  // Throws std::invalid_argument if the views cannot be read, or cannot be written and must be.
  [[nodiscard]] std::shared_ptr<Executor> executor(const std::vector<View>& views,
                                                   bool writable) const;
  // Stores that error in the result instead, so that this rank can still join the all-reduce.
  [[nodiscard]] Gradients gradients(const std::vector<View>& views, bool writable) const;
};

}  // namespace gradclip
