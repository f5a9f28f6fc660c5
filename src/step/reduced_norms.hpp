// One measurement of a step's gradients: the norms that its rules are known to need, reduced across
// the ranks.
#pragma once

#include "reduce/reducer.hpp"
#include "step/decision.hpp"
#include "step/step_options.hpp"

namespace gradclip {

// What an earlier call has decided in this step.
struct EarlierDecision {
  std::shared_ptr<ReportSource> report;  // It is null if there was no such call.
  std::int64_t rule_digest = 0;
  bool user_rule_clips = false;  // As in `ReducedNorms`.
};

class ReducedNorms {
 public:
  ReducedNorms(std::shared_ptr<const Plan> plan, Gradients gradients,
               std::span<const RuledGroup> ruled_groups, const ReportSettings& report_settings,
               const CallOptions& call_options);
  ReducedNorms(const ReducedNorms&) = delete;  // The reducer points into it.
  ReducedNorms& operator=(const ReducedNorms&) = delete;

  // Measures this rank's gradients, and all-reduces the results. If the host is to decide, it waits
  // for them, and throws if any rank has refused. The ranks compare their `steps_begun`.
  void measure(const EarlierDecision& earlier, std::int64_t steps_begun);

  // Returns the task that covers every gradient.
  [[nodiscard]] const NormTask& all_groups_norm() const { return norms[0]; }
  [[nodiscard]] bool has_clamps() const { return std::ranges::min(clamps) != kInfinity; }
  // True if any rank reported that the previous step has ended. If the reduced header is still on
  // the device, only this rank's flag is used.
  [[nodiscard]] bool earlier_step_has_ended() const;
  // Adds the names of the non-finite and the largest parameters to a record. It needs the results
  // on the host, and may communicate.
  void assign_blame(StepRecord& record);

  const std::span<const RuledGroup> groups;
  const ReportSettings& reporting;
  const CallOptions& options;
  const std::int64_t rule_digest;
  Decision decision;  // It has the plan and the gradients, and is yet to be filled in.

  std::vector<NormTask> norms;
  std::vector<RowTask> rows;
  std::size_t tensor_sums_task = 0;  // The task that has each tensor's sum.
  // These limits are set in two cases. Either all rules use one order, and each group has at most a
  // fixed limit followed by a fixed clamp. Or the step is decided by the rules' forecasts.
  std::optional<FixedLimits> fixed;
  // The limits come from forecasts, so the rules have yet to learn from the step.
  bool is_forecast = false;
  std::vector<double> clamps;  // Each group's least fixed clamp, or infinity.
  std::optional<NormReducer> reducer;

  bool by_rules = false;  // `Device::decide` cannot decide this step, so the rules run.
  bool on_host = false;   // The results have been read.
  // A user's rule of the main group has asked to clip in this step, on any rank.
  bool user_rule_clips = false;

 private:
  void choose_who_decides(const EarlierDecision& earlier);
  void find_fixed_limits(double order);
  [[nodiscard]] std::optional<FixedLimits> forecast_limits() const;
  void choose_tasks(bool is_first_decision);
  [[nodiscard]] std::int64_t schedule_digest() const;
  void unscale_still_scaled();
};

// Returns whether a rule's action is the same in every step.
inline bool is_fixed(const std::shared_ptr<Rule>& rule) { return rule->fixed_action().has_value(); }

inline bool sets_limit_or_clamp(const Action& action) {
  return action.limit != kInfinity || action.clamp != kInfinity;
}

// Returns what a rule will do in the next step, if that is fixed or depends only on the norm.
std::optional<Forecast> forecast_of(const Rule& rule);

// Returns whether any rule's action can differ from one step to the next.
bool may_learn(std::span<const RuledGroup> groups);

// Returns a digest of the rules' names and settings.
std::int64_t digest_of(std::span<const RuledGroup> groups);

// Returns whether each tensor's sum must cover all ranks' shards; see Plan.
bool wants_tensor_norms(std::span<const RuledGroup> groups, const ReportSettings& reporting);

}  // namespace gradclip
