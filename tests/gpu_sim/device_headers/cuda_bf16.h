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
