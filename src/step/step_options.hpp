// What a Clipper is set up with, and what one call brings to a step.
#pragma once

#include <optional>

#include "diagnose/blame.hpp"
#include "gradclip/rule.hpp"

namespace gradclip {

// The plan has these groups, and then one of exempt parameters.
struct RuledGroup {
  std::string name;
  Rules rules;                      // At least one.
  std::size_t first_call_rule = 0;  // From here on, the rules are those given to one call.
};

struct ReportSettings {
  bool per_parameter = false;
  bool has_layers = false;
  bool logged = false;
  std::shared_ptr<RecentNorms> recent = std::make_shared<RecentNorms>();
};

struct CallOptions {
  Scalar loss_scale{};
  bool under_scaler = false;  // An overflow is then an ordinary event.
  // Tensors that alone still carry `remaining_scale`, since the others have been unscaled already.
  std::vector<std::int32_t> still_scaled{};
  double remaining_scale = 1;

  Rules override_rules{};       // In place of the main group's, unless those only skip.
  bool has_user_rules = false;  // They may fail on one rank alone, so ranks compare outcomes.
  bool on_host = false;         // The caller needs the outcome at once.
  bool error_if_nonfinite = false;
  // A fused optimizer steps next, and takes the skip from the device. So the rules' forecasts
  // serve.
  bool fused_step = false;
  // Gradients that a rule rejects become zeros, for callers whose optimizer may step all the same.
  bool zeroes_rejected = false;

  bool same_step = false;  // If a step is open, this call belongs to it.
  bool changed = false;    // This rank's gradients have changed since that step's writes.
  bool ended = false;      // This rank can tell that the caller has left that step behind.

  std::optional<std::string> log_name{};  // Set, maybe to "", if this rank writes the log.
  std::vector<Field> fields{};
  int fields_rank = -1;  // This rank, if there are several.
  std::string replica_mismatches{};
};

}  // namespace gradclip
