// Decide, on the host: takes each group through its rules. It writes nothing, so a rule may throw.
#pragma once

#include <map>
#include <optional>

#include "step/reduced_norms.hpp"

namespace gradclip {

// A group's true gradients are those in memory, after `NormReducer::writes`, times `pending`, over
// the loss scale. Factors are kept back in `pending`, so that unscaling and all rules share one
// write.
class GroupRunner {
 public:
  GroupRunner(ReducedNorms& measured, int group);

  // Takes over measurements that have been read. What is missing is measured when a rule needs it.
  void absorb(const NormTask& task, int norm);
  void absorb(RowTask task) { rows_ = std::move(task); }

  double norm(double order);
  // Runs one rule; returns its action, without the factors. `last` says that none follows.
  Action run(Rule& rule, bool last);
  // Forgets what the rules asked for.
  void leave_unclipped();

  [[nodiscard]] AfterWrites after_writes(double order) const;

  double pending = 1;
  GroupStats stats;

 private:
  [[nodiscard]] double unit() const { return pending / reducer_.loss_scale().value; }
  Verdict verdict(double order, double max_norm, double eps);
  std::vector<double> tensor_norms();
  std::vector<double> row_norms(bool of_weights);
  Action ask(Rule& rule);
  void compare_with_other_ranks(bool failed, bool skips) const;
  void scale_each(std::vector<double> factors, bool by_row, bool last);
  void clip_norm(double limit, double order, double eps);
  void clip_value(double limit, bool last);
  void forget_measurements();

  const Plan& plan_;
  const Gradients& gradients_;
  NormReducer& reducer_;
  int group_;
  bool float64_;
  ReportSource* report_;
  bool compares_outcomes_;
  std::size_t unscaling_writes_;  // These come first, and are made in a skipped step too.
  std::map<double, std::pair<PartialNorm, Question>> norms_;  // By order.
  Buffer squares_;  // Each tensor's sum; see Plan::places.
  std::optional<RowTask> rows_;
  double scalar_factor_ = 1;
  double clamp_ = kInfinity;
  bool reshaped_ = false;  // Something else than one factor changes the gradients.
};

// Measures norms of any order, with a first round for their peaks where that is needed, and reads
// them.
NormTask measured_now(NormReducer& reducer, NormTask task);

// For gradients of this norm, without the loss scale, that one factor is applied to.
AfterWrites after_factor(double order, double norm, double factor, double loss_scale);

// How far rounding may take a written gradient's norm from the decided one: twice bfloat16's error.
inline constexpr double kRoundingTolerance = 0x1p-7;

}  // namespace gradclip
