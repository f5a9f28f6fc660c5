// Helpers for the files that call the CUDA runtime.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "gradclip/cuda.hpp"

namespace gradclip::cuda {

inline cudaStream_t stream_of(const Queue& queue) {
  return static_cast<cudaStream_t>(queue.stream);
}

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears the error, so that the program's next call does not report it too.
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

inline void check(CUresult status) {
  if (status == CUDA_SUCCESS) return;
  throw std::runtime_error("CUDA: the driver returned error " + std::to_string(status));
}

// The driver's functions that OnDevice calls. They are looked up at run time, so that the library
// also loads on a machine with no driver.
struct Driver {
  template <class Function>
  static Function* find(const char* name) {
    void* library = dlopen("libcuda.so.1", RTLD_LAZY);
    void* function = library != nullptr ? dlsym(library, name) : nullptr;
    if (function == nullptr)
      throw std::runtime_error(std::string("CUDA: the driver lacks ") + name);
    return reinterpret_cast<Function*>(function);
  }

  static const Driver& get() {
    static const Driver driver{};
    return driver;
  }

  CUresult (*device_at)(CUdevice*, int) = find<decltype(cuDeviceGet)>("cuDeviceGet");
  CUresult (*retain)(CUcontext*, CUdevice) =
      find<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain");
  CUresult (*release)(CUdevice) =
      find<decltype(cuDevicePrimaryCtxRelease)>("cuDevicePrimaryCtxRelease_v2");
  CUresult (*push)(CUcontext) = find<decltype(cuCtxPushCurrent)>("cuCtxPushCurrent_v2");
  CUresult (*pop)(CUcontext*) = find<decltype(cuCtxPopCurrent)>("cuCtxPopCurrent_v2");
};

// Makes a GPU current on this thread while the object lives.
//
// It pushes and pops the GPU's context. Going back with cudaSetDevice would create a context on the
// previous GPU. On a thread that never chose a GPU, that is GPU 0, which may be another rank's.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    int current = 0;
    check(cudaGetDevice(&current));
    if (current == device) return;
    check(cudaInitDevice(device, 0, 0));  // From now on the runtime keeps the context alive.
    const Driver& driver = Driver::get();
    CUcontext context = nullptr;
    check(driver.device_at(&handle_, device));
    check(driver.retain(&context, handle_));
    check(driver.push(context));
    driver_ = &driver;
  }
  ~OnDevice() {
    if (driver_ == nullptr) return;
    CUcontext context = nullptr;
    driver_->pop(&context);
    driver_->release(handle_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  const Driver* driver_ = nullptr;  // Null if the GPU was current already.
  CUdevice handle_ = 0;
};

// Runs `release` with a GPU current, for a destructor. It ignores errors: either the runtime has
// shut down, or it has failed for good and reports that at every other call.
template <class Release>
void release_on(int device, Release release) noexcept {
  try {
    const OnDevice guard(device);
    check(release());
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace gradclip::cuda
