// One step of a Clipper: measure, combine, decide. The writes are left pending.
#pragma once

#include "engine/pending.hpp"
#include "gradclip/rule.hpp"
#include "history/blame.hpp"

namespace gradclip {

// The plan has these groups, and then one of exempt parameters.
struct RuledGroup {
  std::string name;
  Rules rules;  // At least one.
};

struct StepRequest {
  std::span<const RuledGroup> groups;
  std::int64_t step = 1;
  Scalar loss_scale{};
  bool under_scaler = false;  // An overflow is then an ordinary event.
  bool on_host = false;       // The caller needs the outcome at once.
  bool per_parameter = false;
  bool has_layers = false;
  bool logged = false;
  std::shared_ptr<RecentNorms> recent{};

  // If this step has been decided and written before: its report...
  std::shared_ptr<ReportSource> earlier{};
  bool changed = false;   // ...whether this rank has seen its gradients change since...
  bool new_rule = false;  // ...and whether the main group now has another rule, to apply as well.
  // Takes the rules back to where they were before the step. Rules add to it as they run.
  std::vector<std::function<void()>>* undo = nullptr;
};

// A digest of the rules' names and settings.
std::int64_t rule_digest(std::span<const RuledGroup> groups);

// Whether per-tensor sums must cover all ranks' pieces; see Plan.
bool wants_tensor_norms(std::span<const RuledGroup> groups, bool per_parameter, bool has_layers);

// Throws, with nothing written, if any rank refuses or a rule throws. The report is not yet sent.
PendingWrites decide_step(std::shared_ptr<const Plan> plan, Gradients gradients,
                          const StepRequest& request);

}  // namespace gradclip
