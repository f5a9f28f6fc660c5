// What a Clipper is set up with, and what one call brings to a step.
#pragma once

#include <optional>

#include "diagnose/blame.hpp"
#include "gradclip/rule.hpp"
#include "step/warnings.hpp"

namespace gradclip {

// A group of parameters, as the caller describes it.
struct GroupSpec {
  std::string name;
  std::vector<std::string> patterns;  // Shell patterns for the parameters' names.
  Rules rules;
  bool exempt = false;
};

// A group of parameters that has rules. The plan has these groups in this order, followed by one
// group of the exempt parameters.
struct RuledGroup {
  std::string name;
  Rules rules;                      // There is at least one.
  std::size_t first_call_rule = 0;  // The rules from this index on were given to a single call.
  // The call's rules are left out in a step in which a user's rule before them asks to clip.
  bool call_rules_are_fallback = false;
};

struct ReportSettings {
  bool per_parameter = false;
  bool has_layers = false;
  bool logged = false;
  std::shared_ptr<RecentNorms> recent = std::make_shared<RecentNorms>();
  std::shared_ptr<Warnings> warnings;
};

struct CallOptions {
  Scalar loss_scale{};
  // Under a loss scaler an overflow is an ordinary event, and gives no warning.
  bool under_scaler = false;
  // If some gradients have been unscaled already, these are the others. They carry
  // `remaining_scale`.
  std::vector<std::int32_t> still_scaled{};
  double remaining_scale = 1;

  // The call's own rules. They replace the main group's rules, unless the main group's rules only
  // skip. In that case they run after the main group's rules.
  Rules override_rules{};
  // If `override_rules` are fixed, they are a framework's own limit. Such a limit also follows a
  // user's rule, and applies in each step in which that rule does not ask to clip.
  bool rule_is_frameworks_limit = false;
  // A user's rule may fail on one rank alone, so the ranks then compare their outcomes.
  bool has_user_rules = false;
  // The caller needs the outcome on the host at once.
  bool on_host = false;
  bool error_if_nonfinite = false;
  // A fused optimizer steps next, and reads the skip flag on the device. So the device can decide
  // by the rules' forecasts, and the host need not wait.
  bool fused_step = false;
  // Gradients that a rule rejects become zeros, since the caller may step the optimizer anyway.
  bool zeroes_rejected = false;
  // The caller adds a trace to the report after the decision. Warnings name what the trace has
  // found, so the decision gives none, and the caller calls `poll` afterwards.
  bool is_traced = false;

  // If a step is open, this call continues it. Otherwise the call ends that step and begins
  // another.
  bool same_step = false;
  // This rank's gradients have changed since the open step's writes.
  bool changed = false;
  // This rank has seen that the caller went on to the next step without ending the open one.
  bool ended = false;

  // It is set if this rank writes the log. The name may be empty.
  std::optional<std::string> log_name{};
  std::vector<Field> fields{};
  // This rank's number if there are several ranks, and otherwise -1.
  int fields_rank = -1;
  std::vector<ReplicaMismatch> replica_mismatches{};
};

}  // namespace gradclip
