// Each thread's current GPU, and which GPUs have a context. As in CUDA 12 and later, a context is
// created by cudaSetDevice, by cudaInitDevice, and by the first call that needs one.
#include <atomic>

#include "sim.hpp"

namespace {

constexpr int kDriverInvalidContext = 201;  // CUDA_ERROR_INVALID_CONTEXT

// A context's handle is the address of its flag here.
std::atomic<bool> has_context[sim::kMostDevices];

// The GPUs of the contexts that this thread has pushed, on top of the one that it has chosen. It is
// a plain array, since torch calls the runtime after a thread's objects have been destroyed.
constexpr int kMostPushed = 16;
thread_local int stack[kMostPushed + 1] = {0};
thread_local int depth = 0;

}  // namespace

int sim::current_device() { return stack[depth]; }
void sim::use_context() { has_context[current_device()] = true; }

extern "C" {

// For the tests: whether a call has needed this GPU's context since the last time they asked.
bool sim_take_context_use(int device) { return has_context[device].exchange(false); }

cudaError_t cudaGetDevice(int* device) { return *device = sim::current_device(), cudaSuccess; }

cudaError_t cudaInitDevice(int device, unsigned, unsigned) {
  if (device < 0 || device >= sim::device_count()) return sim::fail(cudaErrorInvalidDevice);
  has_context[device] = true;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  const cudaError_t status = cudaInitDevice(device, 0, 0);
  if (status == cudaSuccess) stack[depth] = device;
  return status;
}

// The driver's functions. They return 0 for success.
int cuDeviceGet(int* handle, int device) { return *handle = device, 0; }
int cuDevicePrimaryCtxRetain(void** context, int device) {
  has_context[device] = true;
  return *context = &has_context[device], 0;
}
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }

int cuCtxPushCurrent_v2(void* context) {
  if (depth == kMostPushed) sim::fault("contexts are pushed and never popped");
  stack[++depth] = static_cast<int>(static_cast<std::atomic<bool>*>(context) - has_context);
  return 0;
}
int cuCtxPopCurrent_v2(void** context) {
  if (depth == 0) return kDriverInvalidContext;
  return *context = &has_context[stack[depth--]], 0;
}

// torch makes these two calls. Both tell it that a context exists.
int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* active) {
  return *flags = 0, *active = 1, 0;
}
int cuCtxGetCurrent(void** context) { return *context = &has_context[sim::current_device()], 0; }
}
