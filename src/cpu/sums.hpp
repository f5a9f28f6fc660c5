// The kernels that sum |x| and x^2 in float64, and the bounds on their error.
#pragma once

#include "cpu/stream.hpp"
#include "cpu/vectors.hpp"

namespace gradclip::cpu {

template <class Isa, class F, int Power>
class Sum {
 public:
  // The sum of |x|^Power over a piece, with a relative error below 2^-44.
  static double of(const Piece& piece) {
    if constexpr (F::kWidth == 16) {
      const double sum = by_shifting(piece);
      if (sum == 0 || (sum >= kLeastShifted && sum < raised(0x1p128))) return sum;
    }
    return by_converting(piece);
  }

 private:
  using V = Vectors<Isa>;
  using Words = typename V::Words;
  using Floats = typename V::Floats;
  using Doubles = typename V::Doubles;
  static constexpr std::int64_t kBytes = Isa::kBytes;
  static constexpr std::int64_t kBlock = 4096;  // Bytes summed before the lanes start afresh.
  static constexpr double kLeastShifted = Power == 2 ? 0x1p-176 : 0x1p-50;

  static constexpr double raised(double x) { return Power == 2 ? x * x : x; }

  // `terms(at, lanes)` adds the vector at `at` to one, two or four lanes, by its type. No term is
  // negative, and each passes through at most 159 roundings: 131 in its lane, 3 + 16 to join lanes
  // and blocks, 8 across the vector, and its own square if it is a float64. So the relative error
  // is below 2^-45.
  template <class Terms>
  [[gnu::always_inline]] static double accumulate(const Piece& piece, Terms terms) {
    Doubles total{};
    for (std::int64_t done = 0; done < piece.bytes; done += kBlock) {
      Doubles lanes[8] = {};
      const std::int64_t stop = piece.bytes - done < kBlock ? piece.bytes : done + kBlock;
      stream<Access::read>(
          piece, done, stop,
          Words{}, [&](const char* at, int count) __attribute__((always_inline)) {
#pragma GCC unroll 4
            for (int i = 0; i < count; ++i) terms(at + i * kBytes, &lanes[i * 64 / F::kWidth % 8]);
          });
      total += ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) +
               ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
    }
    double result = 0;
    for (int i = 0; i < kBytes / 8; ++i) result += total[i];
    return result;
  }

  static double by_converting(const Piece& piece) {
    // Order 1 multiplies by a one that the compiler cannot see. On AMD cores the conversions keep
    // the adders busy, while the multiply-add units would stand idle.
    Doubles one = Doubles{} + 1;
    asm("" : "+m"(one));
    const auto add = [&](Doubles& lane, Doubles x) { lane += x * (Power == 2 ? x : one); };
    const auto add_floats = [&](Doubles* lanes, Floats x) {
      if constexpr (Power == 1)
        x = reinterpret_cast<Floats>(reinterpret_cast<Words>(x) & Float32::kAbs);
      Doubles low;
      Doubles high;
      Isa::widen(x, low, high);
      add(lanes[0], low);
      add(lanes[1], high);
    };
    return accumulate(
        piece, [&](const char* at, Doubles* lanes) __attribute__((always_inline)) {
          if constexpr (F::kWidth == 64) {
            add(lanes[0], Power == 2
                              ? reinterpret_cast<Doubles>(V::load(at))
                              : reinterpret_cast<Doubles>(V::template magnitudes<F>(V::load(at))));
          } else if constexpr (F::kWidth == 32 && Power == 2) {
            add(lanes[0], Isa::widen_at(at));
            add(lanes[1], Isa::widen_at(at + kBytes / 2));
          } else if constexpr (F::kWidth == 32) {
            add_floats(lanes, reinterpret_cast<Floats>(V::load(at)));
          } else {
            Floats first;
            Floats second;
            V::template load_halves<F>(at, first, second);
            add_floats(lanes, first);
            add_floats(lanes + 2, second);
          }
        });
  }

  // Converting half types to float64 is slower than memory, so this moves bits instead. As a
  // float32, a half type has its low 13 bits clear. Shifted right by 3, with its top four bits set
  // to 0011, it is the upper word of the float64 |x| * 2^-128. That is exact for normal numbers,
  // and no square leaves float64's normal range. It misreads two kinds of element:
  // - Infinity and NaN read as 2^128 or more. `of` rejects any sum that large.
  // - Zero reads as 2^-127, and a subnormal as between that and 2^-126. The 2^15 elements of a
  //   piece are thus off by less than 2^(15 - 126 * Power) in all. `of` accepts only sums of at
  //   least 2^61 times that, so the whole relative error is below 2^-45 + 2^-60.
  // Zeros alone add up without rounding. Any other element adds at least 2^-7 of a zero's term,
  // which rounding cannot hide in a sum of 2^15 of them. So a piece of zeros is told apart exactly.
  static double by_shifting(const Piece& piece) {
    using Pairs = typename VectorOf<std::uint64_t, kBytes>::Type;
    const auto add = [](Doubles& lane, Pairs bits) {
      const auto x = reinterpret_cast<Doubles>(bits);
      lane += Power == 2 ? x * x : x;
    };
    const auto add_shifted = [&](Doubles* lanes, Words shifted) {
      const auto pairs = reinterpret_cast<Pairs>(shifted | 0x30000000);
      add(lanes[0], pairs << 32);
      add(lanes[1], pairs & 0xffffffff00000000);
    };
    const double sum = accumulate(
                           piece,
                           [&](const char* at, Doubles* lanes) __attribute__((always_inline)) {
                             if constexpr (std::is_same_v<F, BFloat16>) {
                               const Words words = V::load(at);
                               add_shifted(lanes, words << 13 & 0x0fffe000);
                               add_shifted(lanes + 2, words >> 3 & 0x0fffe000);
                             } else {
                               Floats first;
                               Floats second;
                               V::template load_halves<F>(at, first, second);
                               add_shifted(lanes, reinterpret_cast<Words>(first) >> 3);
                               add_shifted(lanes + 2, reinterpret_cast<Words>(second) >> 3);
                             }
                           }) *
                       raised(0x1p128);
    // `stream` fills the last vector up with zeros.
    const std::int64_t terms = (piece.bytes + kBytes - 1) / kBytes * (kBytes / 2);
    return sum == static_cast<double>(terms) * raised(0x1p-127) ? 0 : sum;
  }
};

}  // namespace gradclip::cpu
