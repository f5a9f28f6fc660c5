// A Clipper without its tensors: the rules, the open step, the counts and the log. The C++ Clipper
// and the Python one each find their gradients, and call this.
#pragma once

#include "step/step.hpp"

namespace gradclip {

struct GroupSpec {
  std::string name;
  std::vector<std::string> patterns;  // For parameters' names.
  Rules rules;
  bool exempt = false;
};

struct EngineOptions {
  bool per_parameter = false;
  int layer_depth = 0;
  std::vector<std::string> layer_patterns;
  std::filesystem::path log;
  std::int64_t max_skips = 100;  // 0 for no limit.
  bool finds_layers = false;     // In place of a depth or patterns.
};

class Engine {
 public:
  // The first group is the main one. A group without rules only measures.
  Engine(std::vector<GroupSpec> groups, EngineOptions options);
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // A parameter's `group` is its place among the GroupSpecs, where the caller knows it. A pattern
  // that matches no parameter, nor any of `other_names`, throws, unless other stages may have it.
  // A rank that has met such an error can join the others with a plan `without_patterns`.
  [[nodiscard]] std::shared_ptr<const Plan> plan(Layout layout,
                                                 std::vector<ParameterInfo> parameters,
                                                 const std::vector<std::string>& other_names = {},
                                                 bool without_patterns = false) const;

  // Whether a rule of this group of the plan needs row norms, and so the weights.
  [[nodiscard]] bool needs_rows(int group) const;

  // For ranks that compare their Clippers: a digest of a call's rules; the sum of what they have
  // learned, without per-tensor averages; and whether they never change a gradient.
  [[nodiscard]] std::int64_t rule_digest(const CallOptions& options) const;
  double learned_sum();
  [[nodiscard]] bool only_measures() const;
  // Whether the main group's rules set no limit. A call's own rule then follows them.
  [[nodiscard]] bool only_skips() const;
  [[nodiscard]] bool may_learn() const { return gradclip::may_learn(ruled_); }

  // Measures, communicates and decides. The step stays open until `end_step`, or a new one.
  Decision decide(std::shared_ptr<const Plan> plan, Gradients gradients,
                  const CallOptions& options);
  void end_step();

  // Chooses how to carry out a decision. It expects a step to clip if the last that it knows of
  // did.
  [[nodiscard]] Finish choose_finish(const Decision& decision, FusedSupport support) const {
    return decision.choose_finish(support, tracker.counts.last_clipped);
  }

  // Whether a decision, which has been applied, still holds for these of its gradients. It
  // communicates, and waits for the device.
  bool still_holds(const std::shared_ptr<ReportSource>& report, std::shared_ptr<const Plan> plan,
                   Gradients gradients, CallOptions options) const;

  // Takes in the reports that have arrived. A caller who leaves a step open may never come back,
  // and so has it logged now; if it is then decided otherwise, the new line replaces that one.
  void poll(bool logs_open_step);
  // Waits for all reports, and logs an open step too.
  void flush();
  // With the open step. It waits for the device.
  StepCounts counts();

  // As JSON; state/state.cpp describes the format. Loading throws std::invalid_argument, and
  // changes nothing, if the state does not fit. It returns the keys of the rules that it has
  // loaded.
  std::string save_state(const Plan& plan);
  std::vector<std::string> load_state(const std::string& text, const Plan& plan, bool strict);

  StepTracker tracker;

 private:
  // The open step, if there is one and it is counted. Otherwise null.
  [[nodiscard]] const Step* open_step() const;
  // Empty if the call has no rule of its own.
  [[nodiscard]] std::vector<RuledGroup> overridden_groups(const CallOptions& options) const;
  // Comes before any use of the rules' state. It waits for the last step's norm, if they need it.
  void let_rules_catch_up();

  std::shared_ptr<ReportSource> unlearned_;  // Of a step that has gone by their forecasts.
  std::vector<GroupSpec> specs_;
  std::vector<RuledGroup> ruled_;
  std::vector<Learned> fresh_;  // Each rule's state before the first step.
  EngineOptions options_;
  ReportSettings reporting_;
  std::shared_ptr<Step> step_;  // It is null once the step has ended.
};

}  // namespace gradclip
