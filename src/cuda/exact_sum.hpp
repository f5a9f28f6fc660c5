// One thread's exact share of a norm, with no float64 arithmetic in the sums.
//
// Scaled so that the largest lies just below 2^29, the elements of a batch are nearly always whole
// numbers of one or two 29-bit digits. Their powers then add up in 64-bit integer registers, and
// only the batch's total goes to the thread's limbs. Any other batch goes there element by element.
#pragma once

#include "core/limbs.hpp"
#include "cuda/tiles.hpp"
#include "gradclip/cuda.hpp"

namespace gradclip::cuda {

// A slot: the two flags, as in PartialNorm, then limbs for float32's range of squares, or the key.
// Its last word is no part of the sum: in the first slot, it counts the blocks that are done.
inline constexpr int kSumWords = kSlotWords - 1;
inline constexpr int kSlotLimbs = 2;
inline constexpr int kSlotKey = 2;
inline constexpr int kSlotLimbCount = kSumWords - kSlotLimbs;
inline constexpr int kSlotUnitLimb = 10;

// A thread's own slot in shared memory. Its words lie kThreads apart, so banks do not conflict.
class Column {
 public:
  GRADCLIP_SHARED explicit Column(std::int64_t* first) : first_(first) {}

  template <class F, int Power>
  GRADCLIP_SHARED void add_sum(const Batch<F>& batch) {
    // Less one, zero wraps around, so that `least` is the least magnitude above zero.
    const auto [least, greatest] = range<F, 1>(batch);
    if (greatest == 0 || !note<F>(greatest)) return;
    const int unit = F::ulp_exponent(greatest) + F::kFraction + 1 - kDigit;
    const int below = unit - F::ulp_exponent(least + 1);  // Bits that one digit would lose.
    if (unit < -90 || below > kDigit) return add_each<F, Power>(batch);
    if (F::kWidth == 16 && below <= 0) return add_digits<F, Power, 1>(batch, unit);
    add_digits<F, Power, 2>(batch, unit);
  }

  template <class F>
  GRADCLIP_SHARED void add_extreme(const Batch<F>& batch, bool smallest) {
    const auto [least, greatest] = range<F, 0>(batch);
    note<F>(greatest);
    const typename F::Bits chosen = smallest ? least : greatest;
    if (chosen <= F::kInf) at(kSlotKey) = larger(at(kSlotKey), key_of(F::decode(chosen), smallest));
  }

 private:
  static constexpr int kDigit = 29;  // 32 products of two digits fit in 63 bits.

  template <class F>
  struct Range {
    typename F::Bits least;
    typename F::Bits greatest;
  };

  GRADCLIP_SHARED std::int64_t& at(int word) { return first_[std::ptrdiff_t{word} * kThreads]; }

  GRADCLIP_SHARED void add(std::uint64_t value, int exponent) {
    deposit<kThreads>(&at(kSlotLimbs), value, exponent + 32 * kSlotUnitLimb);
  }

  template <class F>
  GRADCLIP_SHARED bool note(typename F::Bits greatest) {
    if (greatest < F::kInf) return true;
    at(greatest == F::kInf ? PartialNorm::kInf : PartialNorm::kNan) = 1;
    return false;
  }

  // The least of (magnitude - Less), and the greatest magnitude.
  template <class F, int Less>
  static GRADCLIP_SHARED Range<F> range(const Batch<F>& batch) {
    using Bits = typename F::Bits;
#ifdef __CUDA_ARCH__
    if constexpr (F::kWidth == 16) {  // Two elements an instruction.
      std::uint32_t least = ~0U;
      std::uint32_t greatest = 0;
      GRADCLIP_UNROLL
      for (int i = 0; i < Batch<F>::kWords; ++i) {
        const std::uint32_t pair = batch.word(i) & 0x7fff7fff;
        least = __vminu2(least, __vsub2(pair, Less * 0x10001));
        greatest = __vmaxu2(greatest, pair);
      }
      return {smaller<Bits>(least, least >> 16), larger<Bits>(greatest, greatest >> 16)};
    }
#endif
    Range<F> result{static_cast<Bits>(~Bits{0}), 0};
    GRADCLIP_UNROLL
    for (int i = 0; i < Batch<F>::kSize; ++i) {
      const Bits abs = batch.get(i) & F::kAbs;
      result = {smaller<Bits>(result.least, abs - Less), larger(result.greatest, abs)};
    }
    return result;
  }

  // Each element is (high + low / 2^29) * 2^unit. Every float operation here is exact.
  template <class F, int Power, int Digits>
  GRADCLIP_SHARED void add_digits(const Batch<F>& batch, int unit) {
    const float to_digits = Float32::decode((Float32::kBias - unit) << Float32::kFraction);
    std::uint64_t top = 0;
    std::uint64_t middle = 0;
    std::uint64_t bottom = 0;
    GRADCLIP_UNROLL
    for (int i = 0; i < Batch<F>::kSize; ++i) {
      const float scaled = fabsf(F::decode(batch.get(i))) * to_digits;
      const auto high = static_cast<std::uint32_t>(scaled);
      top += Power == 2 ? std::uint64_t{high} * high : high;
      if constexpr (Digits == 2) {
        const auto low = static_cast<std::uint32_t>((scaled - static_cast<float>(high)) * 0x1p29F);
        bottom += Power == 2 ? std::uint64_t{low} * low : low;
        middle += std::uint64_t{high} * low;
      }
    }
    add(top, Power * unit);
    if (Digits == 2) add(bottom, Power * (unit - kDigit));
    if (Digits == 2 && Power == 2) add(middle, 2 * unit - kDigit + 1);
  }

  template <class F, int Power>
  GRADCLIP_SHARED void add_each(const Batch<F>& batch) {
    for (int i = 0; i < Batch<F>::kSize; ++i) {
      const typename F::Bits abs = batch.reread(i) & F::kAbs;
      const std::uint64_t significand = F::significand(abs);
      add(Power == 2 ? significand * significand : significand, Power * F::ulp_exponent(abs));
    }
  }

  std::int64_t* first_;
};

}  // namespace gradclip::cuda
