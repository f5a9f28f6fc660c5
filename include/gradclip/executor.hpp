// The interfaces through which the engine reaches memory. An Executor makes passes over tensors,
// and a Device holds the small arrays that carry results from one pass to the next. Both are
// implemented for CPU memory, for CUDA, and with torch's operators in the Python package. Only
// `Download::wait` may make the host wait for a device.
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
  // The address of the owner's first element. It is null if the device has no addresses, as on XLA.
  void* base = nullptr;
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

// A number that is either on the host, in `value`, or still on a device, in `on_device`.
struct Scalar {
  double value = 1;
  Buffer on_device{};
  bool divides = false;  // For the CUDA executor: `on_device` is DeviceDecision::divisor.
  // For the CUDA executor: a factor of 0 on the device also turns NaN and inf into zeros.
  bool zero_clears = false;
};

// A transfer of buffers to the host that may still be in progress.
class Download {
 public:
  virtual ~Download() = default;
  // Returns whether `wait` would return at once.
  virtual bool ready() = 0;
  // Returns one host buffer for each buffer that was requested. float32 is converted to float64.
  virtual std::vector<Buffer> wait() = 0;
};

// Limits that are settled before the step, so that a device can turn a combined message into
// factors.
struct FixedLimits {
  static constexpr int kMostGroups = 32;
  // A device that does not run the CUDA kernels reads only the forecast's `max_norm` and `eps`.
  struct Group : Forecast {
    bool exempt = false;  // The group is left out of the total norm.
  };
  double order = 2;
  bool float64 = false;  // The total norm keeps float64 precision.
  // If an element is non-finite, the clip factor is 1 instead of NaN.
  bool skips = false;
  // This is set when a step's gradients are measured a second time. Unless Header::kChanged is set,
  // a norm that exceeds its limit by at most this fraction is not clipped again.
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
  // The same norm as float32 [1], or as float64 if FixedLimits::float64 is set.
  Buffer norm;
  Buffer divisor;  // float32 [1]: one over the first group's factor, as fused optimizers take it.
  Buffer skip;     // float32 [1]: 1 if no step may be taken, else 0.
  // Like `skip`, but 0 if `skip_above` is the only reason to skip. The buffer is empty on a device
  // that cannot tell the two apart.
  Buffer overflow{};
};

class Device : public std::enable_shared_from_this<Device> {
 public:
  virtual ~Device() = default;

  // Returns whether the host can read and write this device's buffers directly.
  [[nodiscard]] virtual bool is_host() const = 0;
  // Returns whether this device uses gradclip's CUDA kernels.
  [[nodiscard]] virtual bool runs_kernels() const { return false; }
  // Returns whether work is being recorded into a graph, so that nothing may be read back.
  [[nodiscard]] virtual bool is_capturing() const { return false; }
  // If the caller has switched streams, this queues all later work on the new stream, after the
  // work that is already queued. The buffers of `in_use` that lie on this device stay valid for the
  // later work.
  virtual void follow_stream(std::span<const Buffer> /*in_use*/) {}

  virtual Buffer zeros(Buffer::Type type, std::int64_t size) = 0;
  // Returns `size` int64 words: the header, followed by zeros. If `loss_scale` is a buffer (float32
  // [1]), its digest replaces the header's two words at Header::kLossScale.
  virtual Buffer new_message(const Header& header, std::int64_t size, const Buffer& loss_scale) = 0;
  virtual Buffer upload(const Buffer& on_host) = 0;
  virtual std::unique_ptr<Download> download(std::vector<Buffer> buffers) = 0;
  // Combines `from` into `into`, element by element. `from` may lie on another accelerator.
  virtual void merge(const Buffer& into, const Buffer& from, Reduce operation) = 0;
  // Computes the factors from a reduced message. `peak` is a float64 [1] if the order needs a peak.
  // `loss_scale` is a float32 [1], or a number on the host.
  virtual DeviceDecision decide(const Buffer& message, const FixedLimits& limits,
                                const Scalar& peak, const Scalar& loss_scale) = 0;
};

// Positions in the list of tensors that a call was given. An executor ignores kNoTensor, and the
// tensors that another executor holds.
using TensorIndices = std::span<const std::int32_t>;
inline constexpr std::int32_t kNoTensor = -1;

struct MeasureRequest {
  double order = 2;
  Scalar peak{};       // As in MeasureOptions.
  bool exact = false;  // As in MeasureOptions.
  // The tensors are replicas that another rank counts, so only NaN and inf are recorded.
  bool flags_only = false;
  Buffer total{};  // The words of a PartialNorm, which this pass adds to.
  Buffer parts{};  // If set: zeroed float64, one for each index, as MeasureOptions::parts.
  // If set: zeroed words, as many as cuda::measure takes. That spares the CUDA executor a fill.
  Buffer workspace{};
  // If set: like `total`, for a second norm, of order +inf, which is taken in the same pass. Only
  // the CPU executor serves it.
  Buffer largest{};
};

// Elements [begin, end) of a tensor, in row-major order, as `count` rows of equal length. In an
// array of sums or factors, the rows' entries begin at index `first`. If `end` is kWholeTensor, the
// range is the whole tensor.
struct RowPiece {
  static constexpr std::int64_t kWholeTensor = -1;
  std::int32_t tensor = 0;
  std::int64_t first = 0;
  std::int64_t count = 1;
  std::int64_t begin = 0;
  std::int64_t end = kWholeTensor;
};

// Makes passes over those of a call's tensors that lie on one device. The buffers that it is given
// lie on that device too. If two tensors are the same memory, both are measured, but only the first
// is written.
class Executor {
 public:
  virtual ~Executor() = default;
  [[nodiscard]] virtual std::shared_ptr<Device> device() const = 0;

  virtual void measure(TensorIndices tensors, const MeasureRequest& request) = 0;
  // A factor on the device is a pair from DeviceDecision::factors.
  virtual void scale(TensorIndices tensors, const Scalar& factor) = 0;
  virtual void clamp(TensorIndices tensors, double limit) = 0;

  // Writes each row's sum of squares into a zeroed float64 buffer. No two pieces have a row in
  // common.
  virtual void row_squares(std::span<const RowPiece> pieces, const Buffer& sums) = 0;
  // Multiplies each row by its float64 factor, as `scale` would.
  virtual void scale_rows(std::span<const RowPiece> pieces, const Buffer& factors) = 0;

  // Returns an executor over a scratch copy of one tensor, under the same index, or null if this
  // executor does not hold the tensor. The engine uses the copy to measure the result of a write
  // before it changes any gradient. The copy may refer to the tensor's memory, so it is valid only
  // until that tensor changes.
  virtual std::unique_ptr<Executor> copy(std::int32_t tensor) = 0;
};

// Returns the Device for the host's memory.
std::shared_ptr<Device> host_device();

// Returns an executor over views of CPU memory. `writes` comes from `for_writing(reads)`, or is
// empty if nothing is written.
std::unique_ptr<Executor> cpu_executor(std::vector<View> reads, std::vector<View> writes);

}  // namespace gradclip
