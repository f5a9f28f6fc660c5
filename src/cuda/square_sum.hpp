// One thread's sum of squares, within 1e-12 over the whole range of float32.
//
// Most GPUs run float64 at 1/32 or 1/64 of float32's rate, which is far below memory speed. So the
// elements are scaled by a power of two, and added up in float32 beside what each rounding loses.
// A compiler may fuse any product here with an addition: all that matter are exact.
#pragma once

#include "cuda/words.hpp"

namespace gradclip::cuda {

class SquareSum {
 public:
  template <class F>
  GRADCLIP_SHARED void add(const Vector& vector) {
    constexpr int kSize = 128 / F::kWidth;
    float values[kSize];
    float greatest = 0;
    GRADCLIP_UNROLL
    for (int i = 0; i < kSize; ++i) {
      const int bit = i * F::kWidth;
      values[i] = F::decode(static_cast<typename F::Bits>(vector.words[bit / 32] >> bit % 32));
      greatest = fmaxf(greatest, fabsf(values[i]));
    }
    greatest = fminf(greatest, FLT_MAX);
    raise_exponent(smaller(exponent_of(greatest), kMostExponent));
    const float scale = power_of_two(-exponent_);

    // The sum starts above every square. Then `next - sum` is exact, and so is `sum - start`.
    const float scaled_greatest = greatest * scale;
    const float start = power_of_two(exponent_of(scaled_greatest * scaled_greatest) + 1);
    float sum = start;
    float lost = 0;
    GRADCLIP_UNROLL
    for (const float value : values) {
      const float scaled = value * scale;
      const float next = fmaf(scaled, scaled, sum);
      lost += fmaf(scaled, scaled, sum - next);
      sum = next;
    }
    low_ += add_to(middle_, add_to(high_, sum - start));
    low_ += add_to(middle_, lost);
  }

  [[nodiscard]] GRADCLIP_SHARED double total() const {
    if (!(high_ <= FLT_MAX)) return high_;  // After an inf, the other two are NaN.
    const double unit = power_of_two(exponent_);
    return (double{high_} + middle_ + low_) * unit * unit;
  }

 private:
  static constexpr int kMostExponent = Float32::kBias - 1;  // Both 2^126 and 2^-126 are normal.

  static GRADCLIP_SHARED int exponent_of(float magnitude) {
    return static_cast<int>(Float32::encode(magnitude) >> Float32::kFraction) - Float32::kBias;
  }

  static GRADCLIP_SHARED float power_of_two(int exponent) {
    return Float32::decode((exponent + Float32::kBias) << Float32::kFraction);
  }

  // Returns exactly what the rounding loses (Knuth's two-sum).
  static GRADCLIP_SHARED float add_to(float& sum, float term) {
    const float before = sum;
    sum += term;
    const float taken = sum - before;
    return (before - (sum - taken)) + (term - taken);
  }

  // What has to shrink by more than 2^-126 is negligible beside the element that is to come.
  GRADCLIP_SHARED void raise_exponent(int exponent) {
    if (exponent <= exponent_) return;
    const float shrink = power_of_two(larger(2 * (exponent_ - exponent), -kMostExponent));
    high_ *= shrink;
    middle_ *= shrink;
    low_ *= shrink;
    exponent_ = exponent;
  }

  // The sum so far is (high + middle + low) * 4^exponent.
  float high_ = 0;
  float middle_ = 0;
  float low_ = 0;
  int exponent_ = -kMostExponent;
};

}  // namespace gradclip::cuda
