// Runs the kernels on a device.
#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>

#include "cuda/launch.hpp"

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
    run(const __grid_constant__ Kernel kernel) {
  __shared__ std::int64_t shared[Kernel::kSharedWords];
  DeviceBlock block{static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x), shared};
  kernel.run(block);
}

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Reported here, so not again by the program's next call.
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

class OnDevice {
 public:
  explicit OnDevice(int device) {
    check(cudaGetDevice(&previous_));
    changed_ = previous_ != device;
    if (changed_) check(cudaSetDevice(device));
  }
  ~OnDevice() {
    if (changed_) cudaSetDevice(previous_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  int previous_ = 0;
  bool changed_ = false;
};

}  // namespace

template <class Kernel>
void launch(const Queue& queue, const Kernel& kernel, std::int64_t most_blocks) {
  const OnDevice guard(queue.device);
  int processors = 0;
  int resident = 0;
  check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, queue.device));
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, run<Kernel>, kThreads, 0));
  const auto blocks =
      static_cast<unsigned>(std::min<std::int64_t>(most_blocks, processors * resident));
  void* arguments[] = {const_cast<Kernel*>(&kernel)};
  check(cudaLaunchKernel(run<Kernel>, blocks, kThreads, arguments, 0,
                         static_cast<cudaStream_t>(queue.stream)));
}

GRADCLIP_INSTANTIATE_LAUNCH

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
