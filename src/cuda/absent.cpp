// Stands in for launch.cu and device.cpp in a build without CUDA.
#include <stdexcept>

#include "cuda/launch.hpp"

namespace gradclip::cuda {

std::vector<std::string> architectures() { return {}; }

std::string obstacle(int /*device*/) { return "gradclip was built without nvcc"; }

template <class Kernel>
void launch(const Queue& queue, const Kernel& /*kernel*/, std::int64_t /*most_blocks*/) {
  throw std::runtime_error(obstacle(queue.device));
}

GRADCLIP_INSTANTIATE_LAUNCH

void queue_copy(const Queue& queue, void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) {
  throw std::runtime_error(obstacle(queue.device));
}

void queue_zero(const Queue& queue, void* /*memory*/, std::size_t /*bytes*/) {
  throw std::runtime_error(obstacle(queue.device));
}

void wait_for(const Queue& queue) { throw std::runtime_error(obstacle(queue.device)); }

std::shared_ptr<Device> device(const Queue& queue) {
  throw std::runtime_error(obstacle(queue.device));
}

}  // namespace gradclip::cuda
