// Where the CUDA tests run. With GRADCLIP_TEST_ON_DEVICE it is device 0, which `make gpu-sim`
// stands in for. Otherwise it is kSimulatedDevice over host memory, which every build and
// sanitizer has.
#pragma once

#ifdef GRADCLIP_TEST_ON_DEVICE
#include <cuda_runtime_api.h>
#endif

#include <cstdlib>
#include <stdexcept>

#include "../../src/cuda/simulated.hpp"
#include "buffer.hpp"
#include "gradclip/cuda.hpp"

namespace gradclip::test {

#ifdef GRADCLIP_TEST_ON_DEVICE
inline constexpr cuda::Queue kQueue{};

inline std::shared_ptr<void> gpu_allocate(std::size_t bytes) {
  void* memory = nullptr;
  if (cudaMalloc(&memory, bytes) != cudaSuccess) throw std::bad_alloc();
  return {memory, cudaFree};
}

inline void gpu_copy(void* to, const void* from, std::size_t bytes) {
  if (cudaMemcpy(to, from, bytes, cudaMemcpyDefault) != cudaSuccess) std::abort();
}
#else
inline constexpr cuda::Queue kQueue{.device = cuda::kSimulatedDevice};

inline std::shared_ptr<void> gpu_allocate(std::size_t bytes) {
  return {std::malloc(bytes), std::free};
}

inline void gpu_copy(void* to, const void* from, std::size_t bytes) {
  if (bytes != 0) std::memcpy(to, from, bytes);
}
#endif

// Numbers in device memory. Their allocation ends where they do.
template <class T>
class GpuArray {
 public:
  explicit GpuArray(const std::vector<T>& values)
      : size_(std::ssize(values)), memory_(gpu_allocate(size_ * sizeof(T))) {
    gpu_copy(data(), values.data(), size_ * sizeof(T));
  }
  static GpuArray zeros(std::size_t size) { return GpuArray(std::vector<T>(size)); }

  [[nodiscard]] T* data() const { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] gradclip::Buffer buffer() const {
    using Type = gradclip::Buffer::Type;
    return {nullptr, memory_, data(), std::is_integral_v<T> ? Type::int64 : Type::float64,
            0,       size_};
  }
  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(size_);
    gpu_copy(values.data(), data(), size_ * sizeof(T));
    return values;
  }

 private:
  std::int64_t size_;
  std::shared_ptr<void> memory_;
};

inline PartialNorm partial_norm(const GpuArray<std::int64_t>& words) {
  PartialNorm total;
  std::ranges::copy(words.read(), total.words.begin());
  return total;
}

// All that an executor may ask of its device.
class WorkspaceOnly : public Device {
 public:
  using Array = gradclip::Buffer;
  [[nodiscard]] bool is_host() const override { return false; }
  Array zeros(Array::Type /*type*/, std::int64_t size) override {
    return GpuArray<std::int64_t>::zeros(size).buffer();
  }
  Array new_message(const Header&, std::int64_t, const Array&) override { std::abort(); }
  Array upload(const Array&) override { std::abort(); }
  std::unique_ptr<Download> download(std::vector<Array>) override { std::abort(); }
  void merge(const Array&, const Array&, Reduce) override { std::abort(); }
  DeviceDecision decide(const Array&, const FixedLimits&, const Scalar&, const Scalar&) override {
    std::abort();
  }
};

// A model's copy in device memory. Each tensor keeps its alignment, behind guard bytes.
class GpuModel {
 public:
  explicit GpuModel(Model model) : model_(std::move(model)) {
    for (View view : model_.views()) {
      const auto* bytes = static_cast<const std::uint8_t*>(view.data);
      const std::size_t offset = reinterpret_cast<std::uintptr_t>(bytes) % 16;
      std::vector<std::uint8_t> image(offset, kGuard);
      image.insert(image.end(), bytes, bytes + view.size * size_of(view.dtype));
      view.data = memory_.emplace_back(image).data() + offset;
      views.push_back(view);
    }
  }

  [[nodiscard]] std::unique_ptr<Executor> executor() const {
    return cuda::executor(kQueue, views, for_writing(views), std::make_shared<WorkspaceOnly>());
  }

  // The values as they are now. Throws if a guard byte has changed.
  std::vector<double> values() {
    for (std::size_t i = 0; i < views.size(); ++i) {
      const std::vector<std::uint8_t> image = memory_[i].read();
      const auto first = image.end() - views[i].size * size_of(views[i].dtype);
      if (std::count(image.begin(), first, kGuard) != first - image.begin()) {
        throw std::logic_error("a kernel wrote in front of a tensor");
      }
      std::copy(first, image.end(), static_cast<std::uint8_t*>(model_.buffers[i].view().data));
    }
    return model_.values();
  }

  std::vector<View> views;

 private:
  static constexpr std::uint8_t kGuard = 0xff;  // Reads as NaN in every dtype.
  Model model_;
  std::vector<GpuArray<std::uint8_t>> memory_;
};

}  // namespace gradclip::test
