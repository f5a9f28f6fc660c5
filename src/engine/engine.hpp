// A Clipper without its tensors: the rules, the open step, the counts and the log. The C++ Clipper
// and the Python one each find their gradients, and call this.
#pragma once

#include "engine/step.hpp"
#include "history/tracker.hpp"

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
  std::string name;
  std::int64_t max_skips = 100;  // 0 for no limit.
};

struct StepInput {
  Scalar loss_scale{};
  bool under_scaler = false;
  bool on_host = false;
  bool error_if_nonfinite = false;
  bool same_step = false;  // If a step is open, this call belongs to it.
  bool changed = false;    // This rank's gradients have changed since that step's writes.
  bool writes_log = true;
  Rules rules{};  // In place of the main group's.
  std::string fields{};
  std::vector<std::pair<std::string, Buffer>> device_fields{};  // float64 [1] each.
  std::string replica_mismatches{};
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
  [[nodiscard]] std::shared_ptr<const Plan> plan(
      Layout layout, std::vector<ParameterInfo> parameters,
      const std::vector<std::string>& other_names = {}) const;

  // Whether a rule of this group of the plan needs row norms, and so the weights.
  [[nodiscard]] bool needs_rows(int group) const;

  // Decides, counts the step and logs it. The step stays open until `close`, or a new one.
  PendingWrites prepare(std::shared_ptr<const Plan> plan, Gradients gradients,
                        const StepInput& input);
  void close() { open_ = {}; }
  [[nodiscard]] bool is_open() const { return open_.report != nullptr; }

  // As JSON; history/state.cpp describes the format. Loading throws std::invalid_argument, and
  // changes nothing, if the state does not fit. It returns the keys of the rules that it has
  // loaded.
  std::string save_state(const Plan& plan);
  std::vector<std::string> load_state(const std::string& text, const Plan& plan, bool strict);

  StepTracker tracker;

 private:
  void add_fields(const StepInput& input, ReportSource& report) const;

  std::vector<GroupSpec> specs_;
  std::vector<RuledGroup> ruled_;
  std::vector<Learned> fresh_;  // Each rule's state before the first step.
  EngineOptions options_;
  std::shared_ptr<RecentNorms> recent_ = std::make_shared<RecentNorms>();
  struct OpenStep {
    std::shared_ptr<ReportSource> report;
    std::int64_t rules = 0;  // Their digest.
    std::vector<std::function<void()>> undo;
    Rules visitors;  // Given for one call, and kept for `undo`.
  } open_;
};

}  // namespace gradclip
