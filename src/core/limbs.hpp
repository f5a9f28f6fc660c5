// Fixed-point sums: 32 bits of value in each 64-bit limb, so that carries can wait.
#pragma once

#include <cstdint>

#include "core/formats.hpp"
#include "gradclip/partial_norm.hpp"

namespace gradclip {

inline constexpr std::int64_t kLimbMask = 0xffffffff;
inline constexpr int kUnitBit = 32 * PartialNorm::kUnitLimb;

// Adds value * 2^bit, counting bits from the lowest limb's. Limbs lie `Stride` words apart.
template <int Stride = 1>
GRADCLIP_SHARED void deposit(std::int64_t* limbs, std::uint64_t value, int bit) {
  const int shift = bit & 31;
  const std::uint64_t upper = value >> (32 - shift);
  limbs += static_cast<std::ptrdiff_t>(bit >> 5) * Stride;
  limbs[0] += static_cast<std::uint32_t>(value << shift);
  limbs[Stride] += static_cast<std::uint32_t>(upper);
  limbs[Stride + Stride] += static_cast<std::uint32_t>(upper >> 32);
}

// Brings every limb below 2^32.
GRADCLIP_SHARED void carry(std::int64_t* limbs, int count) {
  for (int i = 0; i + 1 < count; ++i) {
    limbs[i + 1] += limbs[i] >> 32;
    limbs[i] &= kLimbMask;
  }
}

// value * 2^exponent, for numbers outside float64's range.
struct Wide {
  double value;
  int exponent;
};

// Returns the sum to within a few float64 roundings, from its top four limbs. Python's portable
// path repeats the same floating-point operations, so that both give the same bits.
GRADCLIP_SHARED Wide estimate(const std::int64_t* limbs, int count, int unit_limb) {
  int top = count - 1;
  // Most limbs are empty. A GPU loads a whole group of them in about the time of one.
  constexpr int kGroup = 8;
  GRADCLIP_NO_UNROLL
  for (; top >= kGroup; top -= kGroup) {
    std::int64_t any = 0;
    GRADCLIP_UNROLL
    for (int i = 0; i < kGroup; ++i) any |= limbs[top - i];
    if (any != 0) break;
  }
  while (top > 0 && limbs[top] == 0) --top;
  double value = 0;
  for (int i = larger(top - 3, 0); i <= top; ++i) {
    value = value * 0x1p-32 + static_cast<double>(limbs[i]);
  }
  return {value, 32 * (top - unit_limb)};
}

// Returns the sign of sum - value * 2^bit, exactly.
GRADCLIP_SHARED int compare(const std::int64_t* limbs, std::uint64_t value, int bit) {
  std::int64_t other[3] = {0, 0, 0};
  deposit(other, value, bit & 31);
  std::int64_t pending = 0;
  bool differs = false;
  GRADCLIP_NO_UNROLL
  for (int i = 0; i < PartialNorm::kLimbCount; ++i) {
    const int offset = i - (bit >> 5);
    pending += limbs[i];
    if (offset == 0) pending -= other[0];
    if (offset == 1) pending -= other[1];
    if (offset == 2) pending -= other[2];
    differs = differs || (pending & kLimbMask) != 0;
    pending >>= 32;
  }
  if (pending < 0) return -1;
  return pending > 0 || differs ? 1 : 0;
}

// Keys order magnitudes so that an integer MAX finds the largest (order +inf) or the smallest
// (order -inf), and so that 0 stands for no element.
GRADCLIP_SHARED std::int64_t key_of(double magnitude, bool smallest) {
  const auto bits = bits_as<std::int64_t>(magnitude);
  return smallest ? INT64_MAX - bits : bits;
}

GRADCLIP_SHARED double magnitude_of(std::int64_t key, bool smallest) {
  return bits_as<double>(smallest && key != 0 ? INT64_MAX - key : key);
}

}  // namespace gradclip
