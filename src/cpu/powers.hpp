// The kernel for the orders of norm other than 0, 1, 2 and ±inf.
#pragma once

#include "cpu/stream.hpp"
#include "cpu/vectors.hpp"

namespace gradclip::cpu {

template <class Isa, class F>
class PowerSum {
 public:
  // Returns the sum of (|x| * scale)^order over a piece of finite elements, where no |x| * scale is
  // above 1 by more than rounding. Each term is within 1e-11 relative, or below 2^-127.
  //
  // The order must lie between kLeastVectorOrder and kGreatestVectorOrder. A zero then needs no
  // case of its own: the logarithm reads it as 2^-1023, and the whole norm's sum is at least 1.
  static double of(const Piece& piece, double scale, double order) {
    const auto halves = static_cast<int>(2 * order);
    if (halves != 2 * order || order > kGreatestMultipliedOrder) {
      const auto by_logarithm = [order](Doubles x) __attribute__((always_inline)) {
        return exp2(log2(x) * order);
      };
      return sum_of(piece, scale, by_logarithm);
    }
    const bool has_root = halves % 2 != 0;
    const int multiplications = (halves - 1) / 2;
    const auto by_multiplying = [=](Doubles x) __attribute__((always_inline)) {
      Doubles power = has_root ? Isa::sqrt(x) : x;
      for (int i = 0; i < multiplications; ++i) power *= x;
      return power;
    };
    return sum_of(piece, scale, by_multiplying);
  }

 private:
  using V = Vectors<Isa>;
  using Words = typename V::Words;
  using Floats = typename V::Floats;
  using Doubles = typename V::Doubles;
  using Bits = typename V::template Vector<std::uint64_t>;

  static constexpr double kLn2 = 0.6931471805599453;

  // Returns the sum of `term(|x| * scale)` over a piece.
  template <class Term>
  static double sum_of(const Piece& piece, double scale, Term term) {
    Doubles sums[2] = {};
    const auto add = [&](Floats elements) __attribute__((always_inline)) {
      Doubles low;
      Doubles high;
      Isa::widen(reinterpret_cast<Floats>(reinterpret_cast<Words>(elements) & Float32::kAbs), low,
                 high);
      sums[0] += term(low * scale);
      sums[1] += term(high * scale);
    };
    const auto add_vectors = [&](const char* at, int count) __attribute__((always_inline)) {
      for (int i = 0; i < count; ++i, at += Isa::kBytes) {
        if constexpr (F::kWidth == 32) {
          add(reinterpret_cast<Floats>(V::load(at)));
        } else {
          Floats first;
          Floats second;
          V::template load_halves<F>(at, first, second);
          add(first);
          add(second);
        }
      }
    };
    stream<Access::read>(piece, 0, piece.bytes, Words{}, add_vectors);
    double total = 0;
    for (int i = 0; i < Isa::kBytes / 8; ++i) total += sums[0][i] + sums[1][i];
    return total;
  }

  // Splits x into 2^e * m, with m between sqrt(1/2) and sqrt(2). Then ln m = 2 atanh(s), where
  // s = (m - 1) / (m + 1) is below 0.172, and the series up to s^15 is within 1e-14.
  [[gnu::always_inline]] static Doubles log2(Doubles x) {
    constexpr std::uint64_t kOne = 0x3ff0000000000000;
    constexpr std::uint64_t kRootOfHalf = 0x3fe6a09e667f3bcd;
    constexpr std::uint64_t kFraction = 0x000fffffffffffff;
    constexpr std::uint64_t kTwoToThe52 = 0x4330000000000000;
    const Bits shifted = reinterpret_cast<Bits>(x) + (kOne - kRootOfHalf);
    const Doubles e = reinterpret_cast<Doubles>(shifted >> 52 | kTwoToThe52) - (0x1p52 + 1023);
    const auto m = reinterpret_cast<Doubles>((shifted & kFraction) + kRootOfHalf);
    const Doubles s = (m - 1) / (m + 1);
    const Doubles square = s * s;
    Doubles series = Doubles{} + 1.0 / 15;
#pragma GCC unroll 7
    for (int k = 13; k >= 1; k -= 2) series = series * square + 1.0 / k;
    return e + s * series * (2 / kLn2);
  }

  // Splits y into a whole number and a rest of at most 1/2. For that rest, the exponential's series
  // up to the tenth power is within 1e-12.
  [[gnu::always_inline]] static Doubles exp2(Doubles y) {
    constexpr double kRounder = 0x1.8p52;  // Adding it leaves the whole number in the low bits.
    constexpr double kInverseFactorials[] = {
        1,         1,          1.0 / 2,     1.0 / 6,      1.0 / 24,     1.0 / 120,
        1.0 / 720, 1.0 / 5040, 1.0 / 40320, 1.0 / 362880, 1.0 / 3628800};
    const Doubles least = Doubles{} - 500;  // Smaller terms are negligible, and could underflow.
    y = y < least ? least : y;
    const Doubles rounded = y + kRounder;
    const Doubles rest = (y - (rounded - kRounder)) * kLn2;
    Doubles series = Doubles{} + kInverseFactorials[10];
#pragma GCC unroll 10
    for (int k = 9; k >= 0; --k) series = series * rest + kInverseFactorials[k];
    return reinterpret_cast<Doubles>(reinterpret_cast<Bits>(series) +
                                     (reinterpret_cast<Bits>(rounded) << 52));
  }
};

}  // namespace gradclip::cpu
