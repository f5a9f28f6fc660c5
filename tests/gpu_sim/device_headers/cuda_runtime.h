// Lets g++ compile a .cu file as device code, for the grids of runtime/grid.cpp.
#pragma once

#include <algorithm>
#include <cstdint>
#include <typeinfo>

#include "../runtime/grid.hpp"

// The project's headers now take their device-only branches.
#define __CUDACC__
#define __CUDA_ARCH__ 900
#define __CUDA_ARCH_LIST__ 900

#undef __global__
#undef __shared__
#undef __forceinline__
#undef __grid_constant__
#undef __launch_bounds__
// With all calls inlined, the linker cannot swap a device-only branch for the host's.
#define __global__ __attribute__((flatten))
#define __forceinline__ inline __attribute__((always_inline))
#define __shared__ static
#define __grid_constant__ &  // All threads read the one argument, without a copy.
#define __launch_bounds__(...)

#define threadIdx sim::thread_index
#define blockIdx sim::block_index
#define gridDim sim::grid_size

inline void __syncthreads() { sim::barrier(); }
inline void __threadfence() {}
inline void* __cvta_global_to_generic(std::size_t address) {
  return reinterpret_cast<void*>(address);
}

inline unsigned long long atomicAdd(unsigned long long* word, unsigned long long value) {
  const unsigned long long before = *word;
  *word = before + value;
  return before;
}

inline unsigned long long atomicMax(unsigned long long* word, unsigned long long value) {
  const unsigned long long before = *word;
  *word = std::max(before, value);
  return before;
}

inline int __any_sync(unsigned mask, int condition) {
  if (mask != 0xffffffff) __builtin_trap();  // Only votes of a whole warp are modelled.
  return sim::any_in_warp(condition != 0) ? 1 : 0;
}

// Rounds toward zero. The float64 product is exact, and so is what the sum has lost (two-sum).
inline float __fmaf_ieee_rz(float a, float b, float c) {
  const double product = double{a} * b;
  const double sum = product + c;
  const double lost = (product - (sum - (sum - product))) + (c - (sum - product));
  const auto nearest = static_cast<float>(sum);
  const double excess = (nearest - sum) - lost;
  const bool rounded_away = nearest > 0 ? excess > 0 : nearest < 0 && excess < 0;
  return rounded_away ? __builtin_nextafterf(nearest, 0) : nearest;
}

template <class Argument>
cudaError_t launch_simulated(void (*kernel)(const Argument&), dim3 blocks, dim3 threads,
                             void** arguments, cudaStream_t stream) {
  const auto call = [](void (*function)(), const void* argument) {
    reinterpret_cast<void (*)(const Argument&)>(function)(*static_cast<const Argument*>(argument));
  };
  return sim::launch_grid({typeid(Argument).name(), reinterpret_cast<void (*)()>(kernel), call,
                           arguments[0], sizeof(Argument)},
                          blocks, threads, stream);
}

// Declared as in CUDA 12.1, the oldest supported release, so a call must name the kernel's type.
template <class Function>
cudaError_t cudaLaunchKernel(const Function* kernel, dim3 blocks, dim3 threads, void** arguments,
                             std::size_t /*shared_bytes*/, cudaStream_t stream) {
  return launch_simulated(kernel, blocks, threads, arguments, stream);
}

template <class Argument>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks,
                                                          void (*kernel)(const Argument&),
                                                          int threads, std::size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(
      blocks, reinterpret_cast<const void*>(kernel), threads, shared_bytes);
}

template <class Argument>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (*kernel)(const Argument&)) {
  return cudaFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel));
}
