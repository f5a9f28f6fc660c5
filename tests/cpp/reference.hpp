// Slow, plain arithmetic that shares no code with the library.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "gradclip/view.hpp"

namespace reference {

using gradclip::DType;

struct Format {
  int exponent_bits;
  int fraction_bits;
  [[nodiscard]] int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] std::uint64_t sign() const { return 1ULL << (exponent_bits + fraction_bits); }
  [[nodiscard]] std::uint64_t infinity() const { return sign() - (1ULL << fraction_bits); }
};

inline Format format_of(DType dtype) {
  if (dtype == DType::float64) return {11, 52};
  if (dtype == DType::float32) return {8, 23};
  return dtype == DType::bfloat16 ? Format{8, 7} : Format{5, 10};
}

inline double decode(DType dtype, std::uint64_t bits) {
  const Format format = format_of(dtype);
  const std::uint64_t abs = bits & (format.sign() - 1);
  const auto field = static_cast<int>(abs >> format.fraction_bits);
  const std::uint64_t one = 1ULL << format.fraction_bits;
  double value = abs == format.infinity() ? INFINITY : NAN;
  if (abs < format.infinity()) {
    value = std::ldexp(static_cast<double>(abs % one + (field > 0 ? one : 0)),
                       std::max(field, 1) - format.bias() - format.fraction_bits);
  }
  return bits == abs ? value : -value;
}

// Rounds to nearest, ties to even.
inline std::uint64_t encode(DType dtype, double value) {
  const Format format = format_of(dtype);
  if (std::isnan(value)) return format.sign() - 1;
  std::uint64_t abs = value == 0 ? 0 : format.infinity();
  if (std::isfinite(value) && value != 0) {
    const int exponent = std::max(std::ilogb(value), 1 - format.bias());
    const double steps = std::rint(std::ldexp(std::fabs(value), format.fraction_bits - exponent));
    const auto field = static_cast<std::uint64_t>(exponent + format.bias() - 1);
    abs = std::min(abs, (field << format.fraction_bits) + static_cast<std::uint64_t>(steps));
  }
  return std::signbit(value) ? abs | format.sign() : abs;
}

// A sum of first or second powers, held one bit a byte.
class Sum {
 public:
  void add(double value, int power) {
    if (value == 0) return;
    int exponent = 0;
    __uint128_t term = static_cast<std::uint64_t>(std::ldexp(std::frexp(value, &exponent), 53));
    if (power == 2) term *= term;
    for (int at = power * (exponent - 53) + kPoint; term != 0; ++at) {
      term += bits_[at];
      bits_[at] = term & 1;
      term >>= 1;
    }
  }
  bool operator==(const Sum&) const = default;
  bool operator<(const Sum& other) const {
    return std::lexicographical_compare(bits_.rbegin(), bits_.rend(), other.bits_.rbegin(),
                                        other.bits_.rend());
  }

 private:
  static constexpr int kPoint = 2300;
  std::vector<std::uint8_t> bits_ = std::vector<std::uint8_t>(4500);
};

// The float32 nearest to the norm of order 1, 2 or ±inf, found by bisection.
inline float norm(const std::vector<double>& values, double order) {
  if (values.empty()) return 0;
  double least = INFINITY;
  double greatest = 0;
  for (const double value : values) {
    if (std::isnan(value)) return NAN;
    least = std::min(least, std::fabs(value));
    greatest = std::max(greatest, std::fabs(value));
  }
  const auto narrow = [](double x) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(encode(DType::float32, x)));
  };
  if (order < 0) return narrow(least);
  if (std::isinf(order) || std::isinf(greatest)) return narrow(greatest);
  Sum sum;
  for (const double value : values) sum.add(std::fabs(value), static_cast<int>(order));
  std::uint32_t low = 0;
  for (std::uint32_t high = 0x7f800000; low < high;) {
    const std::uint32_t middle = low + (high - low) / 2;
    const double above = middle == 0x7f7fffff ? 0x1p128 : decode(DType::float32, middle + 1);
    Sum boundary;
    boundary.add((decode(DType::float32, middle) + above) / 2, static_cast<int>(order));
    if (sum < boundary || (sum == boundary && middle % 2 == 0)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return std::bit_cast<float>(low);
}

// One element after scaling: in float32, unless the element is a float64 or the factor too small.
inline double scaled(DType dtype, double value, double factor) {
  if (dtype == DType::float64) return value * factor;
  const bool tiny = factor > 0 && factor < 0x1p-126;
  const float product = tiny ? static_cast<float>(value * factor)
                             : static_cast<float>(value) * static_cast<float>(factor);
  return decode(dtype, encode(dtype, product));
}

inline bool same(double a, double b) {
  return (std::isnan(a) && std::isnan(b)) || (a == b && std::signbit(a) == std::signbit(b));
}

}  // namespace reference
