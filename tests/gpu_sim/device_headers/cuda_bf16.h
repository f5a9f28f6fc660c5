// bfloat16 conversions, worked out in another way than the host's. A GPU gives every NaN 0x7fff.
#pragma once

#include <bit>
#include <cstdint>

struct __nv_bfloat16 {
  unsigned short bits;
};
struct alignas(4) __nv_bfloat162 {
  __nv_bfloat16 x;
  __nv_bfloat16 y;
};

inline unsigned short __bfloat16_as_ushort(__nv_bfloat16 value) { return value.bits; }

inline __nv_bfloat16 __float2bfloat16_rn(float value) {
  if (value != value) return {0x7fff};
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t kept = bits >> 16;
  const std::uint32_t dropped = bits & 0xffff;
  const bool up = dropped > 0x8000 || (dropped == 0x8000 && kept % 2 == 1);
  return {static_cast<unsigned short>(kept + (up ? 1 : 0))};
}

inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
  return {__float2bfloat16_rn(x), __float2bfloat16_rn(y)};
}

inline float __bfloat162float(__nv_bfloat16 value) {
  return __builtin_bit_cast(float, std::uint32_t{value.bits} << 16);
}

// Returns the larger number. A NaN is ignored, unless both are NaN. +0 is larger than -0.
inline __nv_bfloat16 __hmax(__nv_bfloat16 a, __nv_bfloat16 b) {
  const float x = __bfloat162float(a);
  const float y = __bfloat162float(b);
  if (x != x) return y != y ? __nv_bfloat16{0x7fff} : b;
  if (x == y) return a.bits < b.bits ? a : b;
  return y > x ? b : a;
}

// Returns the smaller number, or NaN if either is NaN. -0 is smaller than +0.
inline __nv_bfloat16 __hmin_nan(__nv_bfloat16 a, __nv_bfloat16 b) {
  const float x = __bfloat162float(a);
  const float y = __bfloat162float(b);
  if (x != x || y != y) return {0x7fff};
  if (x == y) return a.bits > b.bits ? a : b;
  return y < x ? b : a;
}

inline __nv_bfloat162 __hmax2(__nv_bfloat162 a, __nv_bfloat162 b) {
  return {__hmax(a.x, b.x), __hmax(a.y, b.y)};
}
inline __nv_bfloat162 __hmin2_nan(__nv_bfloat162 a, __nv_bfloat162 b) {
  return {__hmin_nan(a.x, b.x), __hmin_nan(a.y, b.y)};
}
