// One thread's exact share of a norm, with no float64 arithmetic in the sums.
//
// A batch is scaled so that its largest element lies just below 2^24. Its elements are then nearly
// always integers of one, two or three 24-bit digits. Their powers add up in 64-bit registers, and
// only the batch's totals go to the thread's limbs. Any other batch goes there element by element.
//
// The digits need no float-to-integer conversion, which a GPU runs at a quarter or an eighth of
// the rate of a multiplication. The bit pattern of the float32 n * 2^-149 is n itself for every n
// below 2^24, and a GPU multiplies into that subnormal range at full speed.
#pragma once

#include "core/limbs.hpp"
#include "cuda/magnitudes.hpp"
#include "gradclip/cuda.hpp"

namespace gradclip::cuda {

// A slot holds the two flags of a PartialNorm, and then either the key or enough limbs for the
// square of any float32. The first slot's last word counts the blocks that have finished.
inline constexpr int kSumWords = kSlotWords - 1;
inline constexpr int kSlotLimbs = 2;
inline constexpr int kSlotKey = 2;
inline constexpr int kSlotLimbCount = kSumWords - kSlotLimbs;
inline constexpr int kSlotUnitLimb = 10;

// A thread's own slot in shared memory. Its words lie kThreads apart, so banks do not conflict.
class Column {
 public:
  GRADCLIP_SHARED explicit Column(std::int64_t* first) : first_(first) {}

  // Adds |x|^Power for each element. All threads of the warp must call this together: they agree
  // on one number of digits, since a warp that diverged would run each of its branches in turn.
  template <int Power, class F, int Loads>
  GRADCLIP_SHARED void add_sum(const Batch<F, Loads>& batch) {
    const auto [least, greatest] = magnitude_range<F, 1>(batch);
    // The top digit counts multiples of 2^unit. The other digits must hold `below` more bits.
    const int unit = F::ulp_exponent(greatest) + F::kFraction + 1 - kDigitBits;
    const int below = unit - F::ulp_exponent(least + 1);
    const bool too_large = greatest >= F::kInf || unit > kGreatestUnit;
    const auto fits = [&](int digits) {
      return !any_in_warp(too_large || below > (digits - 1) * kDigitBits);
    };
    // One digit would hold only those float32 elements that have the greatest exponent.
    if constexpr (F::kWidth == 16) {
      if (fits(1)) return add_digits<Power, 1>(batch, unit);
    }
    if (fits(2)) return add_digits<Power, 2>(batch, unit);
    // Once a flag is set, nothing reads the sum of this slot.
    if (any_in_warp(greatest >= F::kInf)) return flag_if_not_finite<F>(greatest);
    // Two digits hold every finite float16.
    if constexpr (!std::is_same_v<F, Float16>) {
      if (fits(3)) return add_digits<Power, 3>(batch, unit);
      add_each<Power>(batch);
    }
  }

  template <class F, int Loads>
  GRADCLIP_SHARED void add_extreme(const Batch<F, Loads>& batch, bool smallest) {
    const auto [least, greatest] = magnitude_range<F, 0>(batch);
    flag_if_not_finite<F>(greatest);
    const typename F::Bits chosen = smallest ? least : greatest;
    if (chosen <= F::kInf) at(kSlotKey) = larger(at(kSlotKey), key_of(F::decode(chosen), smallest));
  }

 private:
  static constexpr int kDigitBits = 24;
  static constexpr int kLeastUnit = -149;  // The exponent of the smallest float32.
  static constexpr int kGreatestUnit = 0;  // Above it, the scale 2^(-149 - unit) is no float32.

  GRADCLIP_SHARED std::int64_t& at(int word) { return first_[std::ptrdiff_t{word} * kThreads]; }

  GRADCLIP_SHARED void add(std::uint64_t value, int exponent) {
    deposit<kThreads>(&at(kSlotLimbs), value, exponent + 32 * kSlotUnitLimb);
  }

  template <class F>
  GRADCLIP_SHARED void flag_if_not_finite(typename F::Bits greatest) {
    if (greatest >= F::kInf) at(greatest == F::kInf ? PartialNorm::kInf : PartialNorm::kNan) = 1;
  }

  // Splits `magnitude` into digits, the top one first. `scale` turns 2^unit into 2^-149. Only the
  // first operation in the loop rounds, and what it cuts off goes to the following digits.
  template <int Digits>
  static GRADCLIP_SHARED void split(float magnitude, float scale, std::uint32_t (&digits)[Digits]) {
    constexpr float kBase = 1 << kDigitBits;
    float taken = 0;  // The higher digits, in the scale of the next digit.
    GRADCLIP_UNROLL
    for (int i = 0; i < Digits; ++i) {
      const float digit = fma_toward_zero(magnitude, scale, -taken);
      digits[i] = Float32::encode(digit);
      taken = (i == 0 ? digit : taken + digit) * kBase;
      scale *= kBase;
    }
  }

  template <int Power, int Digits, class F, int Loads>
  GRADCLIP_SHARED void add_digits(const Batch<F, Loads>& batch, int unit) {
    // No element has a bit below 2^-149, and the limbs end not far below the square of that.
    unit = larger(unit, kLeastUnit + (Digits - 1) * kDigitBits);
    // The scale is 2^(-149 - unit), which may be subnormal.
    const float scale =
        Float32::decode((Float32::kBias - 100 - unit) << Float32::kFraction) * 0x1p-49F;
    // sums[k] counts multiples of 2^(Power * unit - 24 k). With at most 64 elements in
    // a batch, a sum of squares stays below 2^57, and a sum of digits below 2^30.
    static_assert(Batch<F, Loads>::kSize <= 64);
    constexpr int kSums = Power * (Digits - 1) + 1;
    using Sum = std::conditional_t<Power == 2, std::uint64_t, std::uint32_t>;
    Sum sums[kSums] = {};
    Sum mixed[kSums] = {};  // Products of two different digits, which a square has twice.
    const auto add_element = [&](typename F::Bits bits) {
      std::uint32_t digits[Digits];
      split(fabsf(F::decode(bits)), scale, digits);
      GRADCLIP_UNROLL
      for (int i = 0; i < Digits; ++i) {
        sums[Power * i] += Power == 2 ? Sum{digits[i]} * digits[i] : digits[i];
        if constexpr (Power == 2) {
          GRADCLIP_UNROLL
          for (int j = 0; j < i; ++j) mixed[i + j] += Sum{digits[i]} * digits[j];
        }
      }
    };
    if constexpr (Digits < 3) {
      GRADCLIP_UNROLL
      for (int i = 0; i < Batch<F, Loads>::kSize; ++i) add_element(batch.get(i));
    } else {
      batch.reread(add_element);  // Unrolled over a whole batch, three digits spill registers.
    }
    GRADCLIP_UNROLL
    for (int k = 0; k < kSums; ++k) sums[k] += 2 * mixed[k];
    if constexpr (Power == 2) {
      // Sharing each odd sum between its neighbours costs less than adding it to the limbs.
      GRADCLIP_UNROLL
      for (int k = 1; k < kSums; k += 2) {
        sums[k - 1] += sums[k] >> kDigitBits;
        sums[k + 1] += sums[k] % (1U << kDigitBits) << kDigitBits;
      }
    }
    GRADCLIP_UNROLL
    for (int k = 0; k < kSums; k += Power) add(sums[k], Power * unit - k * kDigitBits);
  }

  template <int Power, class F, int Loads>
  GRADCLIP_SHARED void add_each(const Batch<F, Loads>& batch) {
    batch.reread([&](typename F::Bits bits) {
      const typename F::Bits abs = bits & F::kAbs;
      const std::uint64_t significand = F::significand(abs);
      add(Power == 2 ? significand * significand : significand, Power * F::ulp_exponent(abs));
    });
  }

  std::int64_t* first_;
};

}  // namespace gradclip::cuda
