// From a measurement to a decision, in one of two ways. Each fills in `measured.decision`, whose
// report has its step number. Both run the same collectives, so ranks may differ in which they
// take.
#pragma once

#include "reduce/fixed_outcome.hpp"
#include "step/reduced_norms.hpp"

namespace gradclip {

// Takes rules back to where they were before the step.
class RuleCheckpoints {
 public:
  void add(const std::shared_ptr<Rule>& rule) { saved_.emplace_back(rule, rule->checkpoint()); }
  // Restores all, the latest first. With `but_the_last`, that one keeps what it has learned.
  void restore(bool but_the_last = false) {
    const auto end = saved_.end() - (but_the_last ? 1 : 0);
    for (auto each = end; each != saved_.begin();) (--each)->second();
    saved_.erase(saved_.begin(), end);
  }

 private:
  std::vector<std::pair<std::shared_ptr<Rule>, std::function<void()>>> saved_;
};

// Decides by limits that were settled before the norm was known. If the measurement is still on a
// device, `Device::decide` computes the factors there, and the record is filled in when the report
// is read. Rules whose forecasts were used learn from the step at that time too.
void decide_fixed_limits(ReducedNorms& measured, const EarlierDecision& earlier,
                         const std::shared_ptr<RuleCheckpoints>& checkpoints);

// Takes each group through its rules, on the host.
void decide_by_rules(ReducedNorms& measured, const EarlierDecision& earlier,
                     RuleCheckpoints& checkpoints);

// Whether the measured gradients, which are some of those that `earlier` is about, are unchanged
// and no larger than all that it has left. The measurement is on the host.
bool is_within(ReducedNorms& measured, const StepRecord& earlier);

// Whether a second look shows the gradients as the earlier decision left them. `now` has its
// groups' norms and orders, and says whether an element is non-finite.
bool is_as_left(const StepRecord& earlier, const StepRecord& now, const std::int64_t* header);

inline double reported_norm(double norm, bool float64) { return float64 ? norm : to_float32(norm); }

inline const char* nonfinite_reason(bool under_scaler) {
  return under_scaler ? "overflow" : "nonfinite";
}

}  // namespace gradclip
