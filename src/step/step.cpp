#include "step/step.hpp"

#include <unordered_map>

namespace gradclip {

Decision Step::decide(Measurement& measured) {
  const CallOptions& options = measured.options;
  Decision& decision = measured.decision;
  decision.report = std::make_shared<ReportSource>();
  StepRecord& record = decision.report->record;
  const std::vector<bool>& present = decision.gradients.present;
  record.step = number_;
  record.fields_rank = options.fields_rank;
  record.per_parameter = measured.reporting.per_parameter;
  record.no_gradients = std::ranges::find(present, true) == present.end();
  if (!options.replica_mismatches.empty()) replica_mismatches_ = options.replica_mismatches;
  record.replica_mismatches = replica_mismatches_;

  if (measured.by_rules) {
    decide_by_rules(measured, latest_, *checkpoints_);
  } else {
    decide_fixed_limits(measured, latest_, checkpoints_);
  }

  ReportSource& report = *decision.report;
  if (options.error_if_nonfinite && report.record.overflowed()) {
    throw std::runtime_error("nothing was clipped or stepped: " + describe_skip(report.record));
  }
  add_fields(options.fields);
  if (!decision.is_repeat || !options.fields.empty()) report.send(fields_);
  latest_ = {decision.report, measured.rule_digest};
  log_name_ = options.log_name;
  return std::move(decision);
}

// A later value takes the place of an earlier one with its name.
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
