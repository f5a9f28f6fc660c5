// The two ways to turn reduced norms into a decision. Each fills in `measured.decision`, whose
// report already has its step number. Both ways run the same collectives, so ranks may differ in
// the way that they take.
#pragma once

#include "reduce/fixed_outcome.hpp"
#include "step/reduced_norms.hpp"

namespace gradclip {

// Takes rules back to where they were before the step.
class RuleCheckpoints {
 public:
  void add(const std::shared_ptr<Rule>& rule) { saved_.emplace_back(rule, rule->checkpoint()); }
  // Restores all rules, the latest first.
  void restore() { restore_first(saved_.size()); }
  // Restores all rules but the one that was added last, which keeps what it has learned.
  void restore_all_but_last() { restore_first(saved_.size() - 1); }

 private:
  void restore_first(std::size_t count) {
    for (std::size_t i = count; i > 0; --i) saved_[i - 1].second();
    saved_.erase(saved_.begin(), saved_.begin() + static_cast<std::ptrdiff_t>(count));
  }

  // A checkpoint points to its rule, so the rule is kept alive beside it.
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

// `measured` covers a subset of the gradients that `earlier` has decided. This returns whether the
// subset is unchanged, and whether its norms are within the bounds that `earlier` left for all the
// gradients. The norms must be on the host.
bool is_within(ReducedNorms& measured, const StepRecord& earlier);

// Returns whether a second measurement shows the gradients as the earlier decision left them. `now`
// needs only its groups' norms and orders, and its skip reason if an element is non-finite.
bool matches_earlier_decision(const StepRecord& earlier, const StepRecord& now,
                              const std::int64_t* header);

inline double reported_norm(double norm, bool float64) { return float64 ? norm : to_float32(norm); }

inline const char* nonfinite_reason(bool under_scaler) {
  return under_scaler ? "overflow" : "nonfinite";
}

}  // namespace gradclip
