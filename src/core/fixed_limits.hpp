// Turns a combined message into each group's factor, for limits that are settled beforehand. The
// host and the CUDA kernels run this same code, and the Python package repeats it in torch's
// operators.
#pragma once

#include "core/forecast.hpp"
#include "gradclip/executor.hpp"

namespace gradclip {

// Returns the digest of a loss scale, using only operations that every device has. It is a square,
// so that the digests of scales in a geometric series do not average to the digest of one of them.
GRADCLIP_SHARED std::int64_t loss_scale_digest(float scale) {
  const std::int64_t bits = bits_as<std::int64_t>(fabs(static_cast<double>(scale))) >> 29;
  const std::int64_t mixed = (bits + (bits >> 23) * 40503 + (bits >> 20) * 977) & 0xfffff;
  return mixed * mixed;
}

// Returns whether every rank sent `digest` in this pair of header words. The test works after a SUM
// or a MAX.
GRADCLIP_SHARED bool all_sent(const std::int64_t* pair, std::int64_t digest) {
  const std::int64_t both = pair[0] + pair[1];
  return (both & (Header::kDigestRange - 1)) == 0 && pair[0] == (both >> 40) * digest;
}

// Returns whether the step is refused, in which case no rank may write gradients or step its
// optimizer.
GRADCLIP_SHARED bool is_refused(const std::int64_t* header, const FixedLimits& limits,
                                double loss_scale) {
  if (header[Header::kRefused] > 0 || !(loss_scale > 0 && loss_scale < kInfinity)) return true;
  if (!limits.shared) return false;
  return !all_sent(header + Header::kSchedule, limits.schedule) ||
         !all_sent(header + Header::kLossScale, loss_scale_digest(static_cast<float>(loss_scale)));
}

// Returns the norm without the loss scale. Order 0 counts elements, so the scale does not affect
// it.
GRADCLIP_SHARED double unscaled(double norm, double order, double loss_scale) {
  return order == 0 ? norm : norm / loss_scale;
}

// Returns whether gradients of this norm could overflow when multiplied by `unit`, as under a loss
// scale below 1. No element is larger than the norm.
GRADCLIP_SHARED bool may_overflow(const std::int64_t* header, double norm, double unit) {
  return unit > 1 && norm * unit > (header[Header::kFloat16] > 0 ? 65504 : 0x1.fep127);
}

struct GroupOutcome {
  double norm;    // Without the loss scale.
  double factor;  // The clip factor alone.
  bool skip;      // This group's gradients are not finite, or would overflow.
  double limit = kInfinity;
  bool rejected = false;  // The norm is above `skip_above`.
};

// `words` is the group's partial norm.
GRADCLIP_SHARED GroupOutcome decide_group(const std::int64_t* header, const std::int64_t* words,
                                          const FixedLimits& limits,
                                          const FixedLimits::Group& group, double peak,
                                          double loss_scale) {
  Question question{limits.order, group.max_norm, group.eps, peak, limits.float64};
  Verdict verdict = decide(words, question);
  const double norm = unscaled(verdict.norm, limits.order, loss_scale);
  question.max_norm = limit_for(group, norm);
  if (question.max_norm != group.max_norm) verdict = decide(words, question);
  GroupOutcome outcome{norm, verdict.factor, false, question.max_norm, norm > group.skip_above};
  if (loss_scale != 1) outcome.factor = factor_for({norm, 0}, outcome.limit, group.eps);
  const bool is_remeasured = limits.tolerance > 0 && header[Header::kChanged] == 0;
  if (is_remeasured && outcome.norm <= group.max_norm * (1 + limits.tolerance)) outcome.factor = 1;
  // No factor follows from a norm past float64's range.
  outcome.skip = verdict.nonfinite || (!group.exempt && outcome.norm == kInfinity) ||
                 may_overflow(header, verdict.norm, outcome.factor / loss_scale);
  return outcome;
}

// Returns one word of the partial norm of all groups that are not exempt.
GRADCLIP_SHARED std::int64_t total_word(const std::int64_t* message, const FixedLimits& limits,
                                        int word) {
  std::int64_t total = 0;
  for (int g = 0; g < limits.count; ++g) {
    if (limits.groups[g].exempt) continue;
    const std::int64_t own = message[Header::kWords + g * PartialNorm::kWords + word];
    total = fabs(limits.order) == kInfinity ? larger(total, own) : total + own;
  }
  return total;
}

// The values of a DeviceDecision follow from these:
//   refused:   is_refused(...)
//   overflow:  refused, or any group's `skip`
//   skip:      overflow, or any group's `rejected`
//   factor g:  1 if refused; else (skip && limits.skips ? 1 : the group's `factor`) / loss_scale
//   wide_norm: NaN if refused; else unscaled(decide(the total words).norm)
//   norm:      wide_norm as a float32, where a value above FLT_MAX is inf
//   divisor:   1 / factor 0, as a float32

}  // namespace gradclip
