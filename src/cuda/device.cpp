// The Device over CUDA memory, for programs without torch.
#include <algorithm>
#include <cstring>
#include <utility>

#include "core/require.hpp"
#include "cuda/staging.hpp"
#include "cuda/submit.hpp"

namespace gradclip::cuda {
namespace {

using Type = Buffer::Type;

std::size_t width(Type type) { return type == Type::float32 ? 4 : 8; }
std::size_t bytes_of(const Buffer& buffer) { return buffer.size * width(buffer.type); }
char* address_of(const Buffer& buffer) {
  return static_cast<char*>(buffer.base) + buffer.offset * width(buffer.type);
}

// In a staging block, each buffer has eight bytes an element, whatever its type.
class PinnedDownload final : public Download {
 public:
  PinnedDownload(std::shared_ptr<StagingBlock> block, std::vector<Buffer> sources)
      : block_(std::move(block)), sources_(std::move(sources)) {}

  bool ready() override { return block_->copied.reached(); }

  std::vector<Buffer> wait() override {
    block_->copied.wait();
    std::vector<Buffer> arrived;
    const auto* next = static_cast<const char*>(block_->memory);
    for (const Buffer& source : sources_) {
      const bool widen = source.type == Type::float32;
      const Buffer& target = arrived.emplace_back(
          host_device()->zeros(widen ? Type::float64 : source.type, source.size));
      if (widen) {
        std::copy_n(reinterpret_cast<const float*>(next), source.size, target.data<double>());
      } else {
        std::copy_n(next, bytes_of(source), address_of(target));
      }
      next += source.size * 8;
    }
    return arrived;
  }

 private:
  std::shared_ptr<StagingBlock> block_;
  std::vector<Buffer> sources_;
};

// Device memory for one Device. CUDA's default pool gives its free memory back to the system
// whenever the host waits, and would map it again in every step. This pool keeps its memory.
class MemoryPool {
 public:
  explicit MemoryPool(int device) : device_(device) {
    const OnDevice guard(device_);
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device_;
    check(cudaMemPoolCreate(&pool_, &properties));
    std::uint64_t kept_bytes = UINT64_MAX;
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept_bytes));
  }
  // CUDA keeps the pool until the last of its allocations has been freed.
  ~MemoryPool() {
    release_on(device_, [this] { return cudaMemPoolDestroy(pool_); });
  }
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;

  // The memory is allocated and freed in the order of the queue's stream.
  std::shared_ptr<void> allocate(const Queue& queue, std::size_t bytes) {
    const OnDevice guard(device_);
    void* memory = nullptr;
    check(cudaMallocFromPoolAsync(&memory, bytes, pool_, stream_of(queue)));
    return {memory, [queue](void* unused) {
              release_on(queue.device, [&] { return cudaFreeAsync(unused, stream_of(queue)); });
            }};
  }

 private:
  int device_;
  cudaMemPool_t pool_ = nullptr;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const Queue& queue)
      : queue_(queue), pool_(queue.device), staging_(queue.device) {}

  [[nodiscard]] bool is_host() const override { return false; }
  [[nodiscard]] bool runs_kernels() const override { return true; }

  [[nodiscard]] bool is_capturing() const override {
    const OnDevice guard(queue_.device);
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(stream_of(queue_), &status));
    return status != cudaStreamCaptureStatusNone;
  }

  Buffer zeros(Type type, std::int64_t size) override {
    Buffer buffer = allocate(type, size);
    if (size != 0) queue_zero(queue_, buffer.base, bytes_of(buffer));
    return buffer;
  }

  Buffer new_message(const Header& header, std::int64_t size, const Buffer& loss_scale) override {
    Buffer message = allocate(Type::int64, size);
    start_message(queue_, header, loss_scale.data<float>(), message.data<std::int64_t>(), size);
    return message;
  }

  Buffer upload(const Buffer& on_host) override {
    require(!is_capturing(), "numbers cannot be sent to a GPU while a graph is being captured");
    const OnDevice guard(queue_.device);
    Buffer buffer = allocate(on_host.type, on_host.size);
    if (buffer.size == 0) return buffer;
    const auto block = staging_.take(bytes_of(buffer));
    std::memcpy(block->memory, address_of(on_host), bytes_of(buffer));
    queue_copy(queue_, buffer.base, block->memory, bytes_of(buffer));
    block->copied.record(queue_);
    return buffer;
  }

  std::unique_ptr<Download> download(std::vector<Buffer> buffers) override {
    require(!is_capturing(), "numbers cannot be read from a GPU while a graph is being captured");
    const OnDevice guard(queue_.device);
    std::size_t bytes = 0;
    for (const Buffer& buffer : buffers) bytes += buffer.size * 8;
    auto block = staging_.take(bytes);
    auto* next = static_cast<char*>(block->memory);
    for (const Buffer& buffer : buffers) {
      if (buffer.size != 0) queue_copy(queue_, next, address_of(buffer), bytes_of(buffer));
      next += buffer.size * 8;
    }
    block->copied.record(queue_);
    return std::make_unique<PinnedDownload>(std::move(block), std::move(buffers));
  }

  void merge(const Buffer& into, const Buffer& from, Reduce how) override {
    require(into.type == from.type && into.size == from.size && into.type != Type::float32,
            "only int64 or float64 buffers of one type and size can be merged");
    const Buffer here = fetch(from);
    const auto run = [&]<class T>(T* target) {
      submit_items(queue_, Merge<T>{target, here.data<T>(), into.size, how == Reduce::sum},
                   into.size);
    };
    into.type == Type::int64 ? run(into.data<std::int64_t>()) : run(into.data<double>());
  }

  DeviceDecision decide(const Buffer& message, const FixedLimits& limits, const Scalar& /*peak*/,
                        const Scalar& loss_scale) override {
    const std::int64_t pairs = 2 * limits.count;
    const Buffer wide = allocate(Type::float64, pairs + 1);
    const Buffer narrow = allocate(Type::float32, 4);
    auto* doubles = wide.data<double>();
    auto* floats = narrow.data<float>();
    cuda::decide(queue_, message.data<std::int64_t>(), limits, loss_scale.value,
                 loss_scale.on_device.data<float>(),
                 {doubles, doubles + pairs, floats, floats + 1, floats + 2, floats + 3});
    const Buffer wide_norm = wide.slice(pairs, 1);
    return {
        wide.slice(0, pairs), wide_norm,          limits.float64 ? wide_norm : narrow.slice(0, 1),
        narrow.slice(1, 1),   narrow.slice(2, 1), narrow.slice(3, 1)};
  }

 private:
  Buffer allocate(Type type, std::int64_t size) {
    const auto memory = pool_.allocate(queue_, std::max<std::int64_t>(size, 1) * width(type));
    return {shared_from_this(), memory, memory.get(), type, 0, size};
  }

  // Returns the buffer itself if it is on this device, and otherwise a copy that is.
  Buffer fetch(const Buffer& buffer) {
    if (buffer.device.get() == this) return buffer;
    if (buffer.device->is_host()) return upload(buffer);
    const auto* other = dynamic_cast<const CudaDevice*>(buffer.device.get());
    require(other != nullptr, "a buffer lies on a device that CUDA cannot reach");
    Buffer here = allocate(buffer.type, buffer.size);
    order_after(other->queue_, queue_);
    const OnDevice guard(queue_.device);
    check(cudaMemcpyPeerAsync(here.base, queue_.device, address_of(buffer), other->queue_.device,
                              bytes_of(buffer), stream_of(queue_)));
    order_after(queue_, other->queue_);  // The other stream may free or rewrite the buffer next.
    return here;
  }

  // Makes what `second` does from now on wait for all that `first` has been given.
  static void order_after(const Queue& first, const Queue& second) {
    Event event(first.device);
    event.record(first);
    event.hold_back(second);
  }

  Queue queue_;
  MemoryPool pool_;
  StagingPool staging_;
};

}  // namespace

std::shared_ptr<Device> device(const Queue& queue) {
  require(queue.device >= 0, "a simulated queue works in host memory: use host_device()");
  return std::make_shared<CudaDevice>(queue);
}

}  // namespace gradclip::cuda
