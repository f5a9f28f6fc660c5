// Turns a combined partial norm into the norm and the clip factor. The CPU and CUDA run this same
// code.
#pragma once

#include <cmath>

#include "core/limbs.hpp"

namespace gradclip {

// Bounds the relative error of a sum from the fast pass (2^-44; see cpu/kernels.hpp), together
// with that of `estimate` and a square root.
inline constexpr double kErrorBound = 0x1.1p-44;

GRADCLIP_SHARED double factor_for(Wide norm, double max_norm, double eps) {
  if (max_norm == kInfinity) return 1;
  const double bound = ldexp(norm.value, norm.exponent) + eps;
  if (bound <= max_norm) return 1;
  return bound == kInfinity ? ldexp(max_norm / norm.value, -norm.exponent) : max_norm / bound;
}

// Rounds an estimate of the norm to float32's grid, which is continued upwards without end.
// `power` is 1 or 2 if `words` hold the sum of that power, and 0 if the estimate is all there is.
GRADCLIP_SHARED Wide round_norm(Wide norm, const std::int64_t* words, int power, bool& unsettled) {
  if (norm.value == 0 || !(norm.value < kInfinity)) return norm;
  const int grid = larger(ilogb(norm.value) + norm.exponent - 23, -149);
  const double steps = ldexp(norm.value, norm.exponent - grid);
  const double below = floor(steps);
  if (power == 0 || fabs(steps - below - 0.5) > steps * kErrorBound / power) {
    // A float64 norm that would round to zero is kept, for the factor's sake.
    return steps < 0.25 ? norm : Wide{rint(steps), grid};
  }
  unsettled = words[PartialNorm::kBounded] > 0;
  const auto middle = static_cast<std::uint64_t>(2 * below + 1);
  const int side = compare(words + PartialNorm::kLimbs, power == 2 ? middle * middle : middle,
                           power * (grid - 1) + kUnitBit);
  if (side == 0) return {rint(below + 0.5), grid};  // A tie rounds to even.
  return {below + (side > 0 ? 1 : 0), grid};
}

GRADCLIP_SHARED Wide estimate_norm(const std::int64_t* words, double order, double peak) {
  if (words[PartialNorm::kNan] > 0) return {NAN, 0};
  if (words[PartialNorm::kInf] > 0 && order > 0) return {kInfinity, 0};
  if (fabs(order) == kInfinity) return {magnitude_of(words[PartialNorm::kKey], order < 0), 0};
  const Wide sum =
      estimate(words + PartialNorm::kLimbs, PartialNorm::kLimbCount, PartialNorm::kUnitLimb);
  if (order == 0 || order == 1) return sum;
  if (order == 2) return {sqrt(sum.value), sum.exponent / 2};
#ifndef __CUDA_ARCH__  // The kernels take no other order, and a call to pow would spill registers.
  if (peak != 0 && peak != kInfinity && sum.value != 0) {
    const int exponent = ilogb(peak);
    return {ldexp(peak, -exponent) * pow(ldexp(sum.value, sum.exponent), 1 / order), exponent};
  }
#endif
  return {peak, 0};
}

GRADCLIP_SHARED Verdict decide(const std::int64_t* words, const Question& question) {
  Verdict verdict;
  verdict.nonfinite = words[PartialNorm::kNan] > 0 || words[PartialNorm::kInf] > 0;
  verdict.refused = words[PartialNorm::kRefused] > 0;
  if (verdict.refused) {
    verdict.norm = verdict.rounded = NAN;
    return verdict;
  }
  const bool provable =
      (question.order == 1 || question.order == 2) && words[PartialNorm::kRough] == 0;
  const Wide estimated = estimate_norm(words, question.order, question.peak);
  const Wide rounded = round_norm(estimated, words, provable ? static_cast<int>(question.order) : 0,
                                  verdict.unsettled);
  const Wide norm = question.float64 ? estimated : rounded;
  const double value = ldexp(rounded.value, rounded.exponent);
  verdict.rounded = value > FLT_MAX ? INFINITY : static_cast<float>(value);
  verdict.norm = ldexp(norm.value, norm.exponent);
  verdict.factor = factor_for(norm, question.max_norm, question.eps);
  return verdict;
}

}  // namespace gradclip
