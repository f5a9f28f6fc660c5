// The host's memory, as a Device.
#include <algorithm>
#include <cstring>

#include "core/digest.hpp"
#include "reduce/buffers.hpp"
#include "reduce/fixed_outcome.hpp"

namespace gradclip {
namespace {

class Arrived : public Download {
 public:
  explicit Arrived(std::vector<Buffer> buffers) : buffers_(std::move(buffers)) {}
  bool ready() override { return true; }
  std::vector<Buffer> wait() override { return buffers_; }

 private:
  std::vector<Buffer> buffers_;
};

double host_value(const Scalar& scalar) {
  if (!scalar.on_device) return scalar.value;
  if (scalar.on_device.type == Buffer::Type::float32) return *scalar.on_device.data<float>();
  return *scalar.on_device.data<double>();
}

template <class T>
void merge_as(const Buffer& into, const Buffer& from, Reduce operation) {
  std::ranges::transform(
      elements<T>(into), elements<T>(from), into.data<T>(), [operation](T a, T b) {
        const bool has_nan = std::is_floating_point_v<T> && std::isnan(static_cast<double>(a + b));
        if (operation == Reduce::sum || has_nan) return a + b;
        return larger(a, b);
      });
}

class HostDevice : public Device {
 public:
  [[nodiscard]] bool is_host() const override { return true; }

  Buffer zeros(Buffer::Type type, std::int64_t size) override {
    const std::shared_ptr<std::int64_t[]> words = std::make_unique<std::int64_t[]>(size + 1);
    return {shared_from_this(), words, words.get(), type, 0, size};
  }

  Buffer new_message(const Header& header, std::int64_t size, const Buffer& loss_scale) override {
    Buffer message = zeros(Buffer::Type::int64, size);
    std::ranges::copy(header.words, message.data<std::int64_t>());
    if (loss_scale) {
      put_digest(message.data<std::int64_t>() + Header::kLossScale,
                 loss_scale_digest(*loss_scale.data<float>()));
    }
    return message;
  }

  Buffer upload(const Buffer& on_host) override { return on_host; }

  std::unique_ptr<Download> download(std::vector<Buffer> buffers) override {
    for (Buffer& buffer : buffers) {
      if (buffer.type != Buffer::Type::float32) continue;
      const Buffer wide = zeros(Buffer::Type::float64, buffer.size);
      std::ranges::copy(elements<float>(buffer), wide.data<double>());
      buffer = wide;
    }
    return std::make_unique<Arrived>(std::move(buffers));
  }

  void merge(const Buffer& into, const Buffer& from, Reduce operation) override {
    if (into.type == Buffer::Type::int64) return merge_as<std::int64_t>(into, from, operation);
    merge_as<double>(into, from, operation);
  }

  DeviceDecision decide(const Buffer& message, const FixedLimits& limits, const Scalar& peak,
                        const Scalar& loss_scale) override {
    const FixedOutcome outcome = decide_fixed(message.data<std::int64_t>(), limits,
                                              host_value(peak), host_value(loss_scale));
    const auto buffer_with = [this](Buffer::Type type, auto value) {
      Buffer buffer = zeros(type, 1);
      std::memcpy(buffer.base, &value, sizeof value);
      return buffer;
    };
    const Buffer factors = zeros(Buffer::Type::float64, 2 * std::int64_t{limits.count});
    std::ranges::fill(elements<double>(factors), 1);
    for (std::size_t g = 0; !outcome.refused && g < outcome.groups.size(); ++g) {
      elements<double>(factors)[2 * g] = outcome.groups[g].factor / host_value(loss_scale);
    }
    const Buffer wide = buffer_with(Buffer::Type::float64, outcome.norm);
    return {factors, wide,
            limits.float64 ? wide : buffer_with(Buffer::Type::float32, to_float32(outcome.norm)),
            buffer_with(Buffer::Type::float32, to_float32(1 / *factors.data<double>())),
            buffer_with(Buffer::Type::float32, outcome.skip ? 1.0F : 0.0F)};
  }
};

}  // namespace

std::shared_ptr<Device> host_device() {
  static const auto device = std::make_shared<HostDevice>();
  return device;
}

}  // namespace gradclip
