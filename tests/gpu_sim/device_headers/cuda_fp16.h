// float16 conversions, by the compiler's own type. A GPU gives every NaN the bits 0x7fff.
#pragma once

#include <bit>

using __half = _Float16;
struct alignas(4) __half2 {
  __half x;
  __half y;
};

inline __half __ushort_as_half(unsigned short bits) { return std::bit_cast<__half>(bits); }
inline unsigned short __half_as_ushort(__half value) {
  return std::bit_cast<unsigned short>(value);
}
inline float __half2float(__half value) { return value; }
inline __half __float2half_rn(float value) {
  return value == value ? static_cast<__half>(value) : __ushort_as_half(0x7fff);
}
inline __half2 __floats2half2_rn(float x, float y) {
  return {__float2half_rn(x), __float2half_rn(y)};
}
