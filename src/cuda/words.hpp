// How the kernels reach global memory, and their arithmetic on 32-bit words of one or two elements.
#pragma once

#include <cstdint>

#include "core/formats.hpp"

namespace gradclip::cuda {

// The most that one instruction loads or stores.
struct alignas(16) Vector {
  std::uint32_t words[4];
};

template <class T>
GRADCLIP_SHARED T read(std::uintptr_t address) {
#ifdef __CUDA_ARCH__
  return *static_cast<const T*>(__cvta_global_to_generic(address));
#else
  T value;
  memcpy(&value, bits_as<const void*>(address), sizeof value);
  return value;
#endif
}

template <class T>
GRADCLIP_SHARED void write(std::uintptr_t address, T value) {
#ifdef __CUDA_ARCH__
  *static_cast<T*>(__cvta_global_to_generic(address)) = value;
#else
  memcpy(bits_as<void*>(address), &value, sizeof value);
#endif
}

// Adds `value` to `target`, or keeps the larger of the two. These are integer atomics, so their
// order cannot change the result.
GRADCLIP_SHARED void combine(std::int64_t& target, std::int64_t value, bool sum) {
  if (value == 0) return;
#ifdef __CUDA_ARCH__
  auto* word = reinterpret_cast<unsigned long long*>(&target);
  sum ? atomicAdd(word, value) : atomicMax(word, value);
#else
  target = sum ? target + value : larger(target, value);
#endif
}

// Counts this thread in, and says whether it is the last of `expected`. The last one sees, through
// volatile reads, all that the others wrote before they arrived.
GRADCLIP_SHARED bool arrives_last(std::int64_t& counter, std::int64_t expected) {
#ifdef __CUDA_ARCH__
  __threadfence();
  const auto earlier = atomicAdd(reinterpret_cast<unsigned long long*>(&counter), 1);
  __threadfence();
  return static_cast<std::int64_t>(earlier) + 1 == expected;
#else
  return ++counter == expected;
#endif
}

// Whether the condition holds for any thread of the warp. All 32 threads must call this together.
// The serial simulation has no warps, so there each thread answers for itself.
GRADCLIP_SHARED bool any_in_warp(bool condition) {
#ifdef __CUDA_ARCH__
  return __any_sync(0xffffffff, condition ? 1 : 0) != 0;
#else
  return condition;
#endif
}

// a * b + c, rounded toward zero. On the host, the exact result must fit in a float64.
GRADCLIP_SHARED float fma_toward_zero(float a, float b, float c) {
#ifdef __CUDA_ARCH__
  return __fmaf_ieee_rz(a, b, c);  // Unlike __fmaf_rz, it keeps subnormals under -ftz=true.
#else
  const double exact = double{a} * b + c;
  const auto nearest = static_cast<float>(exact);
  return fabs(double{nearest}) > fabs(exact) ? nextafterf(nearest, 0) : nearest;
#endif
}

// `with_format`, for the dtypes that the kernels take.
template <class Body>
GRADCLIP_SHARED void with_kernel_format(DType dtype, Body body) {
  if (dtype == DType::float32) return body(Float32{});
  if (dtype == DType::bfloat16) return body(BFloat16{});
  body(Float16{});
}

// The word with `change(bits)` in place of each element.
template <class F, class Change>
GRADCLIP_SHARED std::uint32_t map_elements(std::uint32_t word, Change change) {
  if constexpr (F::kWidth == 32) {
    return change(word);
  } else {
    const std::uint32_t high = change(static_cast<std::uint16_t>(word >> 16));
    return change(static_cast<std::uint16_t>(word)) | high << 16;
  }
}

// Calls `body(multiply)`, unless the factor is 1. `multiply(format, word)` gives the scaled word.
template <class Body>
GRADCLIP_SHARED void with_multiplier(double factor, Body body) {
  if (factor == 1) return;
  if (!fits_float32(factor)) {
    return body([factor]<class F>(F, std::uint32_t word) {
      return map_elements<F>(word, [factor](auto bits) { return times_float64<F>(bits, factor); });
    });
  }
  body([narrow = static_cast<float>(factor)]<class F>(F, std::uint32_t word) {
    if constexpr (F::kWidth == 32) {
      return F::encode(F::decode(word) * narrow);
    } else {
      return F::encode_pair(F::decode(word & 0xffff) * narrow, F::decode(word >> 16) * narrow);
    }
  });
}

}  // namespace gradclip::cuda
