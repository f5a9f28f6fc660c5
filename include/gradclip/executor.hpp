// The engine's hands: an Executor makes passes over tensors, and a Device holds the few numbers
// that pass between them. There is one pair for CPU memory, one for CUDA, and one made of torch's
// operators in the Python package. Only `Download::wait` may make the host wait for a device.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "gradclip/forecast.hpp"
#include "gradclip/message.hpp"
#include "gradclip/view.hpp"

namespace gradclip {

class Device;

// An array in one device's memory. Copies and slices share that memory, and keep it alive.
struct Buffer {
  enum class Type : std::uint8_t { int64, float64, float32 };
  std::shared_ptr<Device> device;
  std::shared_ptr<void> owner;
  void* base =
      nullptr;  // The address of the owner's first element; null if it has none, as on XLA.
  Type type = Type::int64;
  std::int64_t offset = 0;
  std::int64_t size = 0;

  explicit operator bool() const { return owner != nullptr; }
  [[nodiscard]] Buffer slice(std::int64_t first, std::int64_t count) const {
    return {device, owner, base, type, offset + first, count};
  }
  template <class T>
  [[nodiscard]] T* data() const {
    return base == nullptr ? nullptr : static_cast<T*>(base) + offset;
  }
};

// A number that the host knows, or else one that it has not waited for.
struct Scalar {
  double value = 1;
  Buffer on_device{};
  bool divides = false;  // For the CUDA executor: `on_device` is DeviceDecision::divisor.
  // For the CUDA executor: a factor of 0 on the device also turns NaN and inf into zeros.
  bool zero_clears = false;
};

// Buffers on their way to the host.
class Download {
 public:
  virtual ~Download() = default;
  // Whether `wait` would return at once.
  virtual bool ready() = 0;
  // One host buffer for each that was asked for. float32 arrives as float64.
  virtual std::vector<Buffer> wait() = 0;
};

// Limits that are settled before the step, so that a device can turn a combined message into
// factors.
struct FixedLimits {
  static constexpr int kMostGroups = 32;
  // Only a device that `runs_kernels` heeds more of the forecast than `max_norm` and `eps`.
  struct Group : Forecast {
    bool exempt = false;  // Left out of the total norm.
  };
  double order = 2;
  bool float64 = false;  // The total norm keeps float64 precision.
  bool skips = false;    // A non-finite element gives the clip factor 1, where it would give NaN.
  // For a second look: unless Header::kChanged, a norm up to this share over its limit passes.
  double tolerance = 0;
  std::int64_t schedule = 0;  // This rank's digest for Header::kSchedule.
  bool shared = false;        // The header has been combined across ranks, so compare its settings.
  int count = 1;              // The message has one partial norm for each group.
  Group groups[kMostGroups]{};
};

// What `Device::decide` leaves on the device. src/core/fixed_limits.hpp defines the values.
struct DeviceDecision {
  // float64, two for each group: their product is the clip factor over the loss scale. The second
  // is 1 except on a device without float64, where one number could underflow.
  Buffer factors;
  Buffer wide_norm;  // float64 [1]: the total norm, without the loss scale.
  Buffer norm;       // The same in float32 [1]; in float64 under FixedLimits::float64.
  Buffer divisor;    // float32 [1]: one over the first group's factor, as fused optimizers take it.
  Buffer skip;       // float32 [1]: 1 if no step may be taken, else 0.
  // The same, but 0 where only `skip_above` forbids it. A device that cannot tell leaves it empty.
  Buffer overflow{};
};

class Device : public std::enable_shared_from_this<Device> {
 public:
  virtual ~Device() = default;

  // Whether the host can read and write this device's buffers directly.
  [[nodiscard]] virtual bool is_host() const = 0;
  // Whether gradclip's CUDA kernels do its work.
  [[nodiscard]] virtual bool runs_kernels() const { return false; }
  // Whether work is being recorded into a graph, so that nothing may be read back.
  [[nodiscard]] virtual bool is_capturing() const { return false; }
  // If the caller has moved to another stream, work goes there from now on, behind all that is
  // queued so far. Those of `in_use` that lie on this device stay valid for that work.
  virtual void follow_stream(std::span<const Buffer> /*in_use*/) {}

  virtual Buffer zeros(Buffer::Type type, std::int64_t size) = 0;
  // `size` int64 words: the header, then zeros. If `loss_scale` is a buffer (float32 [1]), its
  // digest replaces the header's two words at Header::kLossScale.
  virtual Buffer new_message(const Header& header, std::int64_t size, const Buffer& loss_scale) = 0;
  virtual Buffer upload(const Buffer& on_host) = 0;
  virtual std::unique_ptr<Download> download(std::vector<Buffer> buffers) = 0;
  // Adds, or takes the larger, element by element. `from` may lie on another accelerator.
  virtual void merge(const Buffer& into, const Buffer& from, Reduce how) = 0;
  // `peak` is float64 [1] where the order needs one. `loss_scale` is float32 [1], or on the host.
  virtual DeviceDecision decide(const Buffer& message, const FixedLimits& limits,
                                const Scalar& peak, const Scalar& loss_scale) = 0;
};

// Positions in the list of tensors that a call was given. An executor passes over those that are
// kNoTensor, or that another executor holds.
using TensorIndices = std::span<const std::int32_t>;
inline constexpr std::int32_t kNoTensor = -1;

struct MeasureRequest {
  double order = 2;
  Scalar peak{};            // As in MeasureOptions.
  bool exact = false;       // As in MeasureOptions.
  bool flags_only = false;  // Note NaN and inf, but add nothing to the norm: these are replicas.
  Buffer total{};           // The words of a PartialNorm, which this pass adds to.
  Buffer parts{};           // If set: zeroed float64, one for each index, as MeasureOptions::parts.
  Buffer workspace{};  // If set: as cuda::measure takes it. That spares the CUDA executor a fill.
};

// Elements [begin, end) of a tensor, in row-major order, as `count` rows of equal length. The rows'
// numbers are at `first` onwards in an array. With `end` at kWholeTensor, it is all of the tensor.
struct RowPiece {
  static constexpr std::int64_t kWholeTensor = -1;
  std::int32_t tensor = 0;
  std::int64_t first = 0;
  std::int64_t count = 1;
  std::int64_t begin = 0;
  std::int64_t end = kWholeTensor;
};

// Some of a list's tensors, all on one device. Buffers that it is given lie on that device. Where
// two tensors are the same memory, each is measured, but only the first is written.
class Executor {
 public:
  virtual ~Executor() = default;
  [[nodiscard]] virtual std::shared_ptr<Device> device() const = 0;

  virtual void measure(TensorIndices tensors, const MeasureRequest& request) = 0;
  // A factor on the device is a pair from DeviceDecision::factors.
  virtual void scale(TensorIndices tensors, const Scalar& factor) = 0;
  virtual void clamp(TensorIndices tensors, double limit) = 0;

  // Each row's sum of squares, into zeroed float64. No two pieces have a row in common.
  virtual void row_squares(std::span<const RowPiece> pieces, const Buffer& sums) = 0;
  // Multiplies each row by its float64 factor, as `scale` would.
  virtual void scale_rows(std::span<const RowPiece> pieces, const Buffer& factors) = 0;

  // An executor over a scratch copy of one tensor, under the same index; null if this one does not
  // hold it. It serves to measure what a write would give, before anything is written.
  virtual std::unique_ptr<Executor> copy(std::int32_t tensor) = 0;
};

// The host's memory.
std::shared_ptr<Device> host_device();

// Executors over views. `writes` comes from `for_writing(reads)`, or is empty if nothing is
// written.
std::unique_ptr<Executor> cpu_executor(std::vector<View> reads, std::vector<View> writes);

}  // namespace gradclip
