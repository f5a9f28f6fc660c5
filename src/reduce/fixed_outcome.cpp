#include "reduce/fixed_outcome.hpp"

#include "core/ieee_mode.hpp"

namespace gradclip {

FixedOutcome decide_fixed(const std::int64_t* message, const FixedLimits& limits, double peak,
                          double loss_scale) {
  FixedOutcome outcome;
  outcome.skip = outcome.overflow = outcome.refused = is_refused(message, limits, loss_scale);
  for (int g = 0; g < limits.count; ++g) {
    outcome.groups.push_back(decide_group(message, message + message_words(g), limits,
                                          limits.groups[g], peak, loss_scale));
    outcome.overflow = outcome.overflow || outcome.groups.back().skip;
    outcome.skip = outcome.skip || outcome.overflow || outcome.groups.back().rejected;
  }
  for (GroupOutcome& group : outcome.groups) {
    if (outcome.refused || (outcome.skip && limits.skips)) group.factor = 1;
  }
  if (outcome.refused) return outcome;
  PartialNorm total;
  for (int word = 0; word < PartialNorm::kWords; ++word) {
    total.words[word] = total_word(message, limits, word);
  }
  const Question question{.order = limits.order, .peak = peak, .float64 = limits.float64};
  outcome.norm = unscaled(finish(total, question).norm, limits.order, loss_scale);
  return outcome;
}

float to_float32(double value) {
  const IeeeMode mode;
  const volatile double wide = value;  // Keeps the conversion inside `mode`.
  const volatile float narrow = wide > FLT_MAX ? INFINITY : static_cast<float>(wide);
  return narrow;
}

}  // namespace gradclip
