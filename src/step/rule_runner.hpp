// Runs one group's rules on the host. It writes no gradient, so a rule may throw.
#pragma once

#include <map>
#include <optional>

#include "step/reduced_norms.hpp"

namespace gradclip {

// Tracks what a group's gradients would be after the rules so far: the gradients in memory, after
// `NormReducer::writes`, multiplied by `pending` and divided by the loss scale. Plain factors are
// collected in `pending`, so that the unscaling and all rules share one write.
class GroupRunner {
 public:
  GroupRunner(ReducedNorms& measured, int group);

  // Takes over measurements that have been read. What is missing is measured when a rule needs it.
  void absorb(const NormTask& task, int norm);
  void absorb(RowTask task) { rows_ = std::move(task); }

  // Returns the unscaled norm, as the rules so far would leave it.
  double norm(double order);
  // Runs one rule, and returns its action without the factors. `is_last` says that no rule follows.
  Action run(Rule& rule, bool is_last);
  // Forgets what the rules asked for.
  void leave_unclipped();

  [[nodiscard]] AfterWrites after_writes(double order) const;

  double pending = 1;
  GroupStats stats;
  // A user's rule has given a limit, factors or a clamp, on any rank.
  bool user_rule_clips = false;

 private:
  // Returns the factor from a gradient in memory to its unscaled and clipped value.
  [[nodiscard]] double unit() const { return pending / reducer_.loss_scale().value; }
  Verdict verdict(double order, double max_norm, double eps);
  std::vector<double> tensor_norms();
  std::vector<double> row_norms(bool of_weights);
  Action ask(Rule& rule);
  void compare_with_other_ranks(bool has_failed, bool skips);
  void scale_by_factors(std::vector<double> factors, bool by_row, bool is_last);
  void clip_norm(double limit, double order, double eps);
  void clip_value(double limit, bool is_last);
  void forget_measurements();

  const Plan& plan_;
  const Gradients& gradients_;
  NormReducer& reducer_;
  int group_;
  bool float64_;
  ReportSource* report_;
  bool compares_outcomes_;
  // The number of leading writes that only unscale. They are applied even in a skipped step.
  std::size_t unscaling_writes_;
  std::map<double, std::pair<PartialNorm, Question>> norms_;  // By order.
  Buffer squares_;  // Each tensor's sum; see Plan::places.
  std::optional<RowTask> rows_;
  double scalar_factor_ = 1;
  double clamp_ = kInfinity;
  bool reshaped_ = false;  // The writes are more than one factor for all gradients.
};

// Measures and reduces norms of any order, and waits for them. Some orders need a first round for
// the largest element.
NormTask measure_and_wait(NormReducer& reducer, NormTask task);

// Returns the norm to expect once gradients with this unscaled norm are multiplied by one factor.
AfterWrites after_factor(double order, double norm, double factor, double loss_scale);

// How far rounding may take a written gradient's norm from the decided one: twice bfloat16's error.
inline constexpr double kRoundingTolerance = 0x1p-7;

}  // namespace gradclip
