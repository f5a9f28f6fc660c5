#pragma once

#include <cstring>
#include <type_traits>

// Marks code that both the CPU and the CUDA kernels run.
#ifdef __CUDACC__
#define GRADCLIP_SHARED __host__ __device__ __forceinline__
#else
#define GRADCLIP_SHARED inline
#endif

#ifdef __CUDA_ARCH__
#define GRADCLIP_UNROLL _Pragma("unroll")
#define GRADCLIP_NO_UNROLL _Pragma("unroll 1")
#else
#define GRADCLIP_UNROLL
#define GRADCLIP_NO_UNROLL
#endif

namespace gradclip {

template <class To, class From>
GRADCLIP_SHARED To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
GRADCLIP_SHARED T larger(T a, T b) {
  return a > b ? a : b;
}

template <class T>
GRADCLIP_SHARED T smaller(T a, T b) {
  return a < b ? a : b;
}

}  // namespace gradclip
