#include "step/step.hpp"

#include <unordered_map>

namespace gradclip {

Decision Step::decide(ReducedNorms& measured) {
  const CallOptions& options = measured.options;
  Decision& decision = measured.decision;
  decision.report = std::make_shared<ReportSource>();
  start_record(measured, decision.report->record);

  if (measured.by_rules) {
    decide_by_rules(measured, latest_, *checkpoints_);
  } else {
    decide_fixed_limits(measured, latest_, checkpoints_);
  }

  ReportSource& report = *decision.report;
  if (options.error_if_nonfinite && report.record.overflowed()) {
    throw std::runtime_error("gradclip has neither clipped nor stepped, because " +
                             describe_skip(report.record) + ".");
  }
  add_fields(options.fields);
  if (!decision.is_repeat || !options.fields.empty()) report.send(fields_);
  if (!latest_.report) is_counted_ = !decision.is_captured();
  latest_ = {decision.report, measured.rule_digest, measured.user_rule_clips};
  log_name_ = options.log_name;
  return std::move(decision);
}

void Step::end(StepTracker& tracker) {
  if (is_counted_) tracker.add(entry());
  is_open_ = false;
}

// Fills in what is known before the decision.
void Step::start_record(const ReducedNorms& measured, StepRecord& record) {
  const std::vector<bool>& present = measured.decision.gradients.present;
  record.step = number_;
  record.fields_rank = measured.options.fields_rank;
  record.per_parameter = measured.reporting.per_parameter;
  record.no_gradients = std::ranges::find(present, true) == present.end();
  record.replica_mismatches = measured.options.replica_mismatches;
  if (!latest_.report) return;
  // Replicas are compared, and micro-batches are traced, only at a step's first decision.
  const StepRecord& earlier = latest_.report->record;
  record.replica_mismatches = earlier.replica_mismatches;
  record.trace = earlier.trace;
  record.sketches = earlier.sketches;  // The gradients may have been clipped since.
}

// A later value takes the place of an earlier value with the same name.
void Step::add_fields(const std::vector<Field>& fields) {
  std::unordered_map<std::string, std::size_t> places;
  for (std::size_t i = 0; i < fields_.size(); ++i) places[fields_[i].name] = i;
  for (const Field& field : fields) {
    if (const auto place = places.find(field.name); place != places.end()) {
      fields_[place->second] = field;
    } else {
      fields_.push_back(field);
    }
  }
}

}  // namespace gradclip
