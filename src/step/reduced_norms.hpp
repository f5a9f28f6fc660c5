// One look at a step's gradients: all that its rules are known to need, measured and combined.
#pragma once

#include "reduce/reducer.hpp"
#include "step/decision.hpp"
#include "step/step_options.hpp"

namespace gradclip {

// What an earlier call has decided in this step.
struct EarlierDecision {
  std::shared_ptr<ReportSource> report;  // Null if there was no such call.
  std::int64_t rule_digest = 0;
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

  // The task that covers every gradient.
  [[nodiscard]] const NormTask& all_groups_norm() const { return norms[0]; }
  [[nodiscard]] bool has_clamps() const { return std::ranges::min(clamps) != kInfinity; }
  // True if any rank reported that the previous step has ended. If the reduced header is still on
  // the device, only this rank's flag is used.
  [[nodiscard]] bool earlier_step_has_ended() const;
  // Fills in the names of a record. It needs the results on the host, and may communicate.
  void assign_blame(StepRecord& record);

  const std::span<const RuledGroup> groups;
  const ReportSettings& reporting;
  const CallOptions& options;
  const std::int64_t rule_digest;
  Decision decision;  // It has the plan and the gradients, and is yet to be filled in.

  std::vector<NormTask> norms;
  std::vector<RowTask> rows;
  std::size_t parts_task = 0;  // The task that has each tensor's sum.
  // Set if every group has one order, and at most a fixed limit followed by a fixed clamp.
  // Or if this step goes by the rules' forecasts; those rules are then yet to learn from it.
  std::optional<FixedLimits> fixed;
  bool is_forecast = false;
  std::vector<double> clamps;
  std::optional<NormReducer> reducer;

  bool by_rules = false;  // `Device::decide` cannot do it, so the rules must run.
  bool on_host = false;   // The results have been read.

 private:
  void choose_who_decides(const EarlierDecision& earlier);
  void find_fixed_limits(double order);
  [[nodiscard]] std::optional<FixedLimits> forecast_limits() const;
  void choose_tasks(bool is_first_look);
  [[nodiscard]] std::int64_t schedule_digest() const;
  void unscale_the_rest();
};

// Whether some rule's action is not the same in every step.
bool may_learn(std::span<const RuledGroup> groups);

// Of the rules' names and settings.
std::int64_t digest_of(std::span<const RuledGroup> groups);

// Whether per-tensor sums must cover all ranks' pieces; see Plan.
bool wants_tensor_norms(std::span<const RuledGroup> groups, const ReportSettings& reporting);

}  // namespace gradclip
