// A Clipper without its tensors: the rules, the open step, the counts and the log. The C++ Clipper
// and the Python one each find their gradients, and call this.
#pragma once

#include "state/state.hpp"
#include "step/step.hpp"

namespace gradclip {

struct EngineOptions {
  bool per_parameter = false;
  int layer_depth = 0;
  std::vector<std::string> layer_patterns;
  std::filesystem::path log;
  std::int64_t max_skips = 100;  // 0 sets no limit.
  bool finds_layers = false;     // Take the model's repeated blocks for its layers.
};

class Engine {
 public:
  // The first group is the main one. A group without rules only measures.
  Engine(std::vector<GroupSpec> groups, EngineOptions options);
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Sorts the parameters into groups and layers, and returns their plan.
  //
  // If the caller already knows a parameter's group, its `group` is the index of that GroupSpec. It
  // throws for a pattern that matches neither a parameter nor one of `other_names`, unless another
  // pipeline stage may have the match. A rank that has met this error can still join the other
  // ranks' collectives, with a plan `without_patterns`.
  [[nodiscard]] std::shared_ptr<const Plan> plan(Layout layout,
                                                 std::vector<ParameterInfo> parameters,
                                                 const std::vector<std::string>& other_names = {},
                                                 bool without_patterns = false) const;

  // Returns whether a rule of this group of the plan needs row norms, and so the weights.
  [[nodiscard]] bool needs_rows(int group) const;
  // Returns whether the main group's rules clip, taken together.
  [[nodiscard]] Clipping clipping() const;
  // Returns whether no rule ever changes a gradient or skips a step.
  [[nodiscard]] bool only_measures() const;
  [[nodiscard]] bool may_learn() const { return gradclip::may_learn(ruled_); }

  // Ranks compare their Clippers by these two numbers. The first is a digest of a call's rules. The
  // second is the sum of what the rules have learned, without per-tensor averages.
  [[nodiscard]] std::int64_t rule_digest(const CallOptions& options) const;
  double learned_sum();

  // Measures, communicates and decides. The step stays open until `end_step`, or the next step.
  Decision decide(std::shared_ptr<const Plan> plan, Gradients gradients,
                  const CallOptions& options);
  void end_step();

  // Chooses how to carry out a decision. It expects the step to clip if the latest step whose
  // report has arrived did.
  [[nodiscard]] Finish choose_finish(const Decision& decision, FusedSupport support) const {
    return decision.choose_finish(support, tracker.counts.last_clipped);
  }

  // Returns whether an applied decision still holds for a subset of its gradients. It
  // communicates, and waits for the device.
  bool still_holds(const std::shared_ptr<ReportSource>& report, std::shared_ptr<const Plan> plan,
                   Gradients gradients, CallOptions options) const;

  // Counts and logs the steps whose reports have arrived. A caller who leaves a step open may never
  // come back, so `logs_open_step` logs that step now. If the step is then decided differently, a
  // new line replaces the first.
  void poll(bool logs_open_step);
  // Waits for all reports, logs an open step too, and closes the log's file.
  void flush();
  // Returns the counts, the open step included. It waits for the device.
  StepCounts counts();

  SavedState save_state(const Plan& plan);
  // Loads a state, and returns the keys of the rules that the state fits. If the state is damaged
  // or refused, it throws std::invalid_argument and changes nothing.
  std::vector<std::string> load_state(const SavedState& state, const Plan& plan,
                                      const LoadOptions& options);

  StepTracker tracker;

 private:
  // Returns the open step if there is one and it is counted, and otherwise null.
  [[nodiscard]] const Step* open_step() const;
  // Returns the groups with the rules that one call runs.
  [[nodiscard]] std::vector<RuledGroup> groups_for(const CallOptions& options) const;
  // Makes the rules learn from a step that a device decided by their forecasts, which waits for
  // that step's norm. Call it before any use of the rules' state.
  void let_rules_catch_up();

  std::shared_ptr<ReportSource> unlearned_;  // The report that the rules have yet to learn from.
  std::vector<GroupSpec> specs_;
  std::vector<RuledGroup> ruled_;
  RuleStates states_;
  EngineOptions options_;
  ReportSettings reporting_;
  std::shared_ptr<Step> step_;  // It is null once the step has ended.
};

}  // namespace gradclip
