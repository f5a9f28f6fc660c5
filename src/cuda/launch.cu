// Runs the kernels on a device.
#include <cuda_runtime.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <type_traits>

#include "cuda/launch.hpp"
#include "cuda/runtime.hpp"

namespace gradclip::cuda {
namespace {

struct DeviceBlock {
  int index;
  int count;
  std::int64_t* shared;

  template <class Body>
  __device__ __forceinline__ void each(Body body) const {
    body(static_cast<int>(threadIdx.x));
    __syncthreads();
  }
};

// __grid_constant__ lets threads index the table where it lies, without a copy of their own.
template <class Kernel>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    run(const Kernel __grid_constant__ kernel) {
  __shared__ std::int64_t shared[Kernel::kSharedWords];
  DeviceBlock block{static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x), shared};
  kernel.run(block);
}

// How many blocks of this kernel the device runs at once. The runtime is asked once a device.
template <class Kernel>
int resident_blocks(int device) {
  static std::mutex mutex;
  static std::map<int, int> known;
  const std::lock_guard lock(mutex);
  int& blocks = known[device];
  if (blocks == 0) {
    int processors = 0;
    int each = 0;
    check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, run<Kernel>, kThreads, 0));
    blocks = processors * each;
  }
  return blocks;
}

}  // namespace

template <class Kernel>
void launch(const Queue& queue, const Kernel& kernel, std::int64_t most_blocks) {
  static_assert(sizeof kernel <= 32764, "CUDA's limit on a kernel's arguments");
  const OnDevice guard(queue.device);
  const auto blocks = static_cast<unsigned>(
      std::min<std::int64_t>(most_blocks, resident_blocks<Kernel>(queue.device)));
  void* arguments[] = {const_cast<Kernel*>(&kernel)};
  // CUDA 12.1 and 12.4 declare the kernel as `const T*`, from which no function type is deduced.
  using Function = std::remove_pointer_t<decltype(&run<Kernel>)>;
  check(cudaLaunchKernel<Function>(run<Kernel>, blocks, kThreads, arguments, 0, stream_of(queue)));
}

GRADCLIP_INSTANTIATE_LAUNCH

void queue_copy(const Queue& queue, void* to, const void* from, std::size_t bytes) {
  const OnDevice guard(queue.device);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_of(queue)));
}

void queue_zero(const Queue& queue, void* memory, std::size_t bytes) {
  const OnDevice guard(queue.device);
  check(cudaMemsetAsync(memory, 0, bytes, stream_of(queue)));
}

void wait_for(const Queue& queue) {
  const OnDevice guard(queue.device);
  check(cudaStreamSynchronize(stream_of(queue)));
}

std::vector<std::string> architectures() {
  std::vector<std::string> names;
  for (const int number : {__CUDA_ARCH_LIST__})
    names.push_back("sm_" + std::to_string(number / 10));
  return names;
}

std::string obstacle(int device) {
  try {
    const OnDevice guard(device);
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, run<Measure<2>>));
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace gradclip::cuda
