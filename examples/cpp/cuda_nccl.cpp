// One process drives all GPUs. Each holds a shard; the host waits only to print the result.
#include <cuda_runtime.h>
#include <nccl.h>

#include <gradclip/cuda.hpp>
#include <iostream>

namespace {

namespace cuda = gradclip::cuda;

// All that one GPU needs. The caller owns every byte, and zeroes `total` for each norm.
struct Memory {
  float gradient[1024];
  std::int64_t total[gradclip::PartialNorm::kWords];
  std::int64_t workspace[cuda::kSlotWords];
  cuda::Outcome outcome;
  float norm;
};

void check(int status) {
  if (status != 0) throw std::runtime_error("CUDA or NCCL error " + std::to_string(status));
}

void run() {
  int count = 0;
  check(cudaGetDeviceCount(&count));
  std::vector<ncclComm_t> communicators(count);
  check(ncclCommInitAll(communicators.data(), count, nullptr));
  std::vector<Memory*> memory(count);
  std::vector<gradclip::View> views(count);
  Memory host{};
  for (float& value : host.gradient) value = 1;

  for (int gpu = 0; gpu < count; ++gpu) {
    check(cudaSetDevice(gpu));
    check(cudaMalloc(&memory[gpu], sizeof host));
    check(cudaMemcpy(memory[gpu], &host, sizeof host, cudaMemcpyHostToDevice));
    views[gpu] = gradclip::view(memory[gpu]->gradient);
    cuda::measure({gpu}, {&views[gpu], 1}, 2, memory[gpu]->workspace, memory[gpu]->total);
  }
  check(ncclGroupStart());
  for (int gpu = 0; gpu < count; ++gpu) {
    check(ncclAllReduce(memory[gpu]->total, memory[gpu]->total, gradclip::PartialNorm::kWords,
                        ncclInt64, ncclSum, communicators[gpu], nullptr));
  }
  check(ncclGroupEnd());
  for (int gpu = 0; gpu < count; ++gpu) {
    cuda::finish({gpu}, memory[gpu]->total, {.max_norm = 1}, &memory[gpu]->outcome,
                 &memory[gpu]->norm);
    cuda::scale({gpu}, {&views[gpu], 1}, &memory[gpu]->outcome.factor);
  }

  for (int gpu = 0; gpu < count; ++gpu) {
    check(cudaSetDevice(gpu));
    check(cudaMemcpy(&host, memory[gpu], sizeof host, cudaMemcpyDeviceToHost));
    std::cout << "GPU " << gpu << ": norm " << host.norm << ", element " << host.gradient[0]
              << '\n';
    check(cudaFree(memory[gpu]));
    check(ncclCommDestroy(communicators[gpu]));
  }
}

}  // namespace

int main() try { run(); } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
