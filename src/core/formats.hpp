// The floating-point formats, as bit patterns. A new dtype starts here.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "core/host_device.hpp"
#include "gradclip/view.hpp"

namespace gradclip {

template <class BitsType, int Fraction>
struct Format {
  using Bits = BitsType;
  static constexpr int kWidth = 8 * sizeof(Bits);
  static constexpr int kFraction = Fraction;
  static constexpr int kBias = (1 << (kWidth - Fraction - 2)) - 1;
  static constexpr Bits kAbs = static_cast<Bits>(~Bits{0}) >> 1;
  static constexpr Bits kInf = kAbs >> Fraction << Fraction;

  // A finite magnitude equals significand(abs) * 2^ulp_exponent(abs).
  static GRADCLIP_SHARED int field(Bits abs) {
    return larger(static_cast<int>(abs >> Fraction), 1);
  }
  static GRADCLIP_SHARED int ulp_exponent(Bits abs) { return field(abs) - kBias - Fraction; }
  static GRADCLIP_SHARED std::uint64_t significand(Bits abs) {
    return abs - (static_cast<std::uint64_t>(field(abs) - 1) << Fraction);
  }
};

struct Float64 : Format<std::uint64_t, 52> {
  static GRADCLIP_SHARED double decode(Bits bits) { return bits_as<double>(bits); }
  static GRADCLIP_SHARED Bits encode(double value) { return bits_as<Bits>(value); }
};

struct Float32 : Format<std::uint32_t, 23> {
  static GRADCLIP_SHARED float decode(Bits bits) { return bits_as<float>(bits); }
  static GRADCLIP_SHARED Bits encode(float value) { return bits_as<Bits>(value); }
};

struct BFloat16 : Format<std::uint16_t, 7> {
  static GRADCLIP_SHARED float decode(Bits bits) {
    return bits_as<float>(static_cast<std::uint32_t>(bits) << 16);
  }
  static GRADCLIP_SHARED Bits encode(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800  // Older GPUs have no bfloat16 instructions.
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
    const auto bits = bits_as<std::uint32_t>(value);
    if ((bits & Float32::kAbs) > Float32::kInf) return kAbs;
    return static_cast<Bits>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
  }
  // Two values in one word, `low` first in memory. A GPU rounds both in one instruction.
  static GRADCLIP_SHARED std::uint32_t encode_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const std::uint32_t&>(pair);
#else
    return encode(low) | std::uint32_t{encode(high)} << 16;
#endif
  }
};

struct Float16 : Format<std::uint16_t, 10> {
  static GRADCLIP_SHARED float decode(Bits bits) {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    const std::uint32_t abs = bits & kAbs;
    // Moved into float32's fields, the value lacks only the difference between the biases.
    const float value = abs >= kInf ? bits_as<float>(abs << 13 | Float32::kInf)
                                    : bits_as<float>(abs << 13) * 0x1p112F;
    return bits == abs ? value : -value;
#endif
  }
  static GRADCLIP_SHARED Bits encode(float value) {
#ifdef __CUDA_ARCH__
    return __half_as_ushort(__float2half_rn(value));
#else
    const std::uint32_t abs = bits_as<std::uint32_t>(value) & Float32::kAbs;
    const std::uint32_t sign = bits_as<std::uint32_t>(value) >> 31 << 15;
    const float magnitude = bits_as<float>(abs);
    std::uint32_t half = abs > Float32::kInf ? kAbs : kInf;
    if (magnitude < 0x1p-14F) {
      // Floats near 0.5 are spaced as float16's subnormals are, so this addition rounds.
      half = bits_as<std::uint32_t>(magnitude + 0.5F) - bits_as<std::uint32_t>(0.5F);
    } else if (magnitude < 0x1p16F) {
      half = (abs - (112U << 23) + 0xfff + (abs >> 13 & 1)) >> 13;
    }
    return static_cast<Bits>(sign | half);
#endif
  }
  static GRADCLIP_SHARED std::uint32_t encode_pair(float low, float high) {
#ifdef __CUDA_ARCH__
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const std::uint32_t&>(pair);
#else
    return encode(low) | std::uint32_t{encode(high)} << 16;
#endif
  }
};

// Calls `body` with the format of `dtype`.
template <class Body>
inline auto with_format(DType dtype, Body body) {
  if (dtype == DType::float32) return body(Float32{});
  if (dtype == DType::bfloat16) return body(BFloat16{});
  if (dtype == DType::float16) return body(Float16{});
  return body(Float64{});
}

template <class F>
using ValueOf = decltype(F::decode(0));

// Returns the bits of a limit in format F. A limit beyond the format's range becomes the largest
// finite value.
template <class F>
inline typename F::Bits limit_bits(double limit) {
  const typename F::Bits largest = F::kInf - 1;
  if (limit >= F::decode(largest)) return largest;
  return F::encode(static_cast<ValueOf<F>>(limit)) & F::kAbs;
}

// Returns whether a factor keeps its precision as a float32. Smaller factors are applied in
// float64.
GRADCLIP_SHARED bool fits_float32(double factor) { return factor == 0 || factor >= FLT_MIN; }

template <class F>
GRADCLIP_SHARED typename F::Bits times_float64(typename F::Bits bits, double factor) {
  return F::encode(static_cast<ValueOf<F>>(F::decode(bits) * factor));
}

}  // namespace gradclip
