// Finds the least and the greatest magnitude in a batch, as bit patterns.
#pragma once

#include "cuda/tiles.hpp"

namespace gradclip::cuda {

template <class F>
struct MagnitudeRange {
  typename F::Bits least;     // Has no meaning if an element is NaN.
  typename F::Bits greatest;  // Is above F::kInf if an element is NaN.
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
// Compares two 16-bit elements in each instruction, by reading both as negative bfloat16 numbers.
// That orders float16 magnitudes too, since every float16 number is a bfloat16 pattern below NaN.
template <class F, int Less, class AnyBatch>
__device__ __forceinline__ MagnitudeRange<F> range_of_pairs(const AnyBatch& batch) {
  using Bits = typename F::Bits;
  constexpr std::uint32_t kSigns = 0x80008000;
  const auto as_pair = [](std::uint32_t word) {
    return reinterpret_cast<const __nv_bfloat162&>(word);
  };
  __nv_bfloat162 least = as_pair(~kSigns);  // NaN, which __hmax2 ignores.
  __nv_bfloat162 greatest = as_pair(kSigns);
  GRADCLIP_UNROLL
  for (int i = 0; i < AnyBatch::kWords; ++i) {
    // Subtracting 1 from a zero borrows its sign bit, which turns the zero into NaN.
    const std::uint32_t negative = batch.word(i) | kSigns;
    least = __hmax2(least, as_pair(negative - Less * 0x10001));
    greatest = __hmin2_nan(greatest, as_pair(negative));
  }
  const std::uint32_t leasts = reinterpret_cast<const std::uint32_t&>(least) & ~kSigns;
  const std::uint32_t greatests = reinterpret_cast<const std::uint32_t&>(greatest) & ~kSigns;
  return {smaller<Bits>(leasts, leasts >> 16), larger<Bits>(greatests, greatests >> 16)};
}
#endif

// Returns the greatest magnitude, and the least value of (magnitude - Less). With Less = 1 a zero
// wraps around, so `least + 1` is the least magnitude above zero.
template <class F, int Less, class AnyBatch>
GRADCLIP_SHARED MagnitudeRange<F> magnitude_range(const AnyBatch& batch) {
  using Bits = typename F::Bits;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (F::kWidth == 16) return range_of_pairs<F, Less>(batch);
#endif
  MagnitudeRange<F> range{F::kAbs, 0};
  GRADCLIP_UNROLL
  for (int i = 0; i < AnyBatch::kSize; ++i) {
    const Bits abs = batch.get(i) & F::kAbs;
    range = {smaller<Bits>(range.least, abs - Less), larger(range.greatest, abs)};
  }
  return range;
}

}  // namespace gradclip::cuda
