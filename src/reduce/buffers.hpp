// Helpers for reading buffers on the host.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

#include "gradclip/executor.hpp"

namespace gradclip {

template <class T>
std::span<T> elements(const Buffer& on_host) {
  return {on_host.data<T>(), static_cast<std::size_t>(on_host.size)};
}

// Returns a host buffer that owns these values.
inline Buffer host_buffer_of(std::vector<double> values) {
  const auto owner = std::make_shared<std::vector<double>>(std::move(values));
  return {host_device(), owner, owner->data(), Buffer::Type::float64, 0, std::ssize(*owner)};
}

// Brings buffers to the host, with one wait for each device. `wait` replaces each buffer with its
// host copy.
class Downloads {
 public:
  explicit Downloads(const std::vector<Buffer*>& buffers) {
    for (Buffer* buffer : buffers) {
      if (!*buffer) continue;
      if (buffer->device->is_host() && buffer->type != Buffer::Type::float32) continue;
      auto entry = std::ranges::find(by_device_, buffer->device, &FromDevice::device);
      if (entry == by_device_.end()) entry = by_device_.insert(entry, {buffer->device, {}, {}});
      entry->targets.push_back(buffer);
    }
    for (FromDevice& transfer : by_device_) {
      // A CUDA graph's buffers can be read only after a replay.
      if (!transfer.device->is_capturing()) transfer.start();
    }
  }

  [[nodiscard]] bool ready() const {
    return std::ranges::all_of(by_device_, [](const FromDevice& transfer) {
      return transfer.download && transfer.download->ready();
    });
  }

  void wait() {
    for (FromDevice& transfer : by_device_) {
      if (transfer.device->is_capturing()) {
        throw std::runtime_error(
            "This call reads the norm back to the host, which a CUDA graph cannot capture. "
            "Capture fixed limits (Norm, Value) with a fused optimizer that has stepped once, "
            "without error_if_nonfinite, and read the report after a replay.");
      }
      if (!transfer.download) transfer.start();
      const std::vector<Buffer> arrived = transfer.download->wait();
      for (std::size_t i = 0; i < arrived.size(); ++i) *transfer.targets[i] = arrived[i];
    }
    by_device_.clear();
  }

 private:
  struct FromDevice {
    std::shared_ptr<Device> device;
    std::vector<Buffer*> targets;
    std::unique_ptr<Download> download;

    void start() {
      std::vector<Buffer> sources(targets.size());
      std::ranges::transform(targets, sources.begin(),
                             [](const Buffer* target) { return *target; });
      download = device->download(std::move(sources));
    }
  };
  std::vector<FromDevice> by_device_;
};

}  // namespace gradclip
