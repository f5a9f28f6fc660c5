// The stand-in's GPUs, errors and switches, and the launches of torch's own kernels.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "sim.hpp"

namespace {

// Few and odd, so that a block's share of the work starts and ends within tensors.
constexpr int kMultiprocessors = 5;
constexpr int kBlocksEach = 3;
constexpr std::size_t kMemoryBytes = std::size_t{80} << 30;

thread_local cudaError_t last_error = cudaSuccess;
thread_local bool dry_run = false;
thread_local cudaStream_t next_stream = nullptr;
std::atomic<bool> computing = true;
bool listing = false;
int lists_taken = 0;

// These two are never destroyed: torch calls the runtime from its own static destructors.
std::string& list() {
  static auto* lines = new std::string;
  return *lines;
}
auto& kernel_names() {
  static auto* names = new std::unordered_map<const void*, const char*>;
  return *names;
}

// torch's kernels are machine code for a GPU, so they are counted but not run.
cudaError_t count_launch(const void* kernel, cudaStream_t stream) {
  const auto held = sim::lock();
  const auto found = kernel_names().find(kernel);
  const char* name = found == kernel_names().end() ? "unknown" : found->second;
  if (!dry_run && computing && std::strstr(name, "spin_kernel") == nullptr) {
    std::fprintf(stderr, "gpu_sim: nothing computes the results of %s; see operators.py\n", name);
    return sim::fail(cudaErrorNotSupported);
  }
  sim::launch(stream, "kernel", name, [] {});
  return cudaSuccess;
}

}  // namespace

std::unique_lock<std::recursive_mutex> sim::lock() {
  static auto* mutex = new std::recursive_mutex;
  return std::unique_lock(*mutex);
}

void sim::fault(const std::string& what) {
  std::fprintf(stderr, "gpu_sim: %s\n", what.c_str());
  std::abort();
}

cudaError_t sim::fail(cudaError_t error) { return last_error = error; }

void sim::note(const char* kind, const std::string& name, cudaStream_t stream) {
  const auto held = lock();
  if (!listing) return;
  list() += std::string(kind) + ' ' + name + ' ' + std::to_string(device_of(stream)) + ' ' +
            std::to_string(reinterpret_cast<std::uintptr_t>(stream)) + '\n';
}

int sim::list_number() { return lists_taken; }

int sim::device_count() {
  const char* gpus = std::getenv("GPU_SIM_CARDS");  // NOLINT(concurrency-mt-unsafe)
  return gpus == nullptr ? 2 : std::min(std::stoi(gpus), kMostDevices);
}

bool sim::computes() { return computing; }
bool sim::in_dry_run() { return dry_run; }

// NOLINTBEGIN(bugprone-reserved-identifier): the names are the CUDA runtime's.
extern "C" {

// For the tests. `sim_list` returns the calls since it was last called, and says whether to go on.
const char* sim_list(bool more) {
  static std::string taken;
  const auto held = sim::lock();
  listing = more;
  ++lists_taken;
  taken = std::exchange(list(), "");
  return taken.c_str();
}
bool sim_set_computing(bool on) { return computing.exchange(on); }
bool sim_computing() { return computing; }
bool sim_set_dry_run(bool on) { return std::exchange(dry_run, on); }
void sim_count_kernel(const char* name, cudaStream_t stream) {
  sim::launch(stream, "kernel", name, [] {});
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorString(cudaError_t error) {
  thread_local std::string text;
  return (text = "the stand-in runtime gave error " + std::to_string(error)).c_str();
}

cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = sim::device_count(), cudaSuccess; }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return *can = 0, cudaSuccess; }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = kMemoryBytes;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* gpu, int) {
  *gpu = {};
  std::strcpy(gpu->name, "Stand-in GPU");
  gpu->major = 9;
  gpu->totalGlobalMem = kMemoryBytes;
  gpu->multiProcessorCount = kMultiprocessors;
  gpu->warpSize = 32;
  gpu->maxThreadsPerBlock = gpu->maxThreadsDim[0] = gpu->maxThreadsDim[1] = 1024;
  gpu->maxThreadsDim[2] = 64;
  gpu->maxThreadsPerMultiProcessor = 2048;
  gpu->maxBlocksPerMultiProcessor = 32;
  gpu->maxGridSize[0] = INT32_MAX;
  gpu->maxGridSize[1] = gpu->maxGridSize[2] = UINT16_MAX;
  gpu->sharedMemPerBlock = 48 << 10;
  gpu->regsPerBlock = gpu->regsPerMultiprocessor = 64 << 10;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? kMultiprocessors : 0;
  return cudaSuccess;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  return cudaSuccess;
}
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  sim::note("query", "occupancy", nullptr);
  return *blocks = kBlocksEach, cudaSuccess;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   size_t, unsigned) {
  return *blocks = kBlocksEach, cudaSuccess;
}

// What the code that nvcc writes for `kernel<<<...>>>` calls.
void** __cudaRegisterFatBinary(void*) {
  static void* handle = nullptr;
  return &handle;
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}
void __cudaRegisterFunction(void**, const char* kernel, char*, const char* name) {
  const auto held = sim::lock();
  kernel_names()[kernel] = name;
}
unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t stream) {
  return next_stream = stream, 0;
}
cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, cudaStream_t* stream) {
  return *stream = next_stream, cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  return *handle = kernel, cudaSuccess;
}
cudaError_t __cudaLaunchKernel(const void* kernel, dim3, dim3, void**, size_t,
                               cudaStream_t stream) {
  return count_launch(kernel, stream);
}
cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void**, size_t, cudaStream_t stream) {
  return count_launch(kernel, stream);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void**) {
  return count_launch(kernel, config->stream);
}
}
// NOLINTEND(bugprone-reserved-identifier)
