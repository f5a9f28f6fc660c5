#include "step/decide.hpp"
#include "step/rule_runner.hpp"

namespace gradclip {
namespace {

// Fills in the record of a step whose limits were settled before its norm was known. If a device
// has decided the step, this runs later, on the same message, when the report is read.
struct FixedLimitsReport {
  FixedLimits limits;
  std::vector<double> clamps;
  std::vector<std::string> names;
  RankSettings settings;
  bool under_scaler = false;
  std::shared_ptr<ReportSource> earlier;
  std::vector<RuledGroup> learners{};  // Set if the step was decided by these rules' forecasts.
  std::shared_ptr<RuleCheckpoints> checkpoints{};
  std::shared_ptr<Warnings> warnings{};

  // The tasks' results must be on the host. Returns whether the earlier decision stands.
  bool fill(StepRecord& record, std::span<const NormTask> norms, double scale) const {
    const std::int64_t* header = norms[0].header();
    const FixedOutcome outcome = decide_fixed(header, limits, /*peak=*/1, scale);
    record.norm = reported_norm(outcome.norm, limits.float64);
    if (outcome.refused) {
      record.skip_reason = "refused";
    } else if (outcome.overflow) {
      record.skip_reason = nonfinite_reason(under_scaler);
    } else {
      teach_rules(outcome, record);
    }
    for (int g = 0; g < std::ssize(names); ++g) {
      const GroupOutcome& group = outcome.groups[g];
      const bool clamped = clamps[g] != kInfinity && !outcome.skip &&
                           largest_element(norms, g) * group.factor / scale > clamps[g];
      GroupStats stats{names[g], group.norm};
      if (!outcome.skip) {
        stats.limit = std::min(group.limit, clamps[g]);
        stats.factor = group.factor;
        stats.clipped = group.factor < 1 || clamped;
      }
      AfterWrites after = after_factor(limits.order, group.norm, group.factor, scale);
      after.largest_element = clamps[g] * (1 + kRoundingTolerance);
      after.clamped = clamped;
      if (clamped) after.least = 0;
      record.groups.push_back(std::move(stats));
      record.after.push_back(after);
    }
    try {
      check_header(header, settings, scale);
    } catch (const std::invalid_argument& error) {
      record.error = error.what();
      return false;
    }
    return earlier && !record.clipped() &&
           matches_earlier_decision(earlier->read(), record, header);
  }

  // Lets the rules whose forecasts decided this step learn from its norms.
  void teach_rules(const FixedOutcome& outcome, StepRecord& record) const {
    for (std::size_t g = 0; g < learners.size(); ++g) {
      for (std::size_t i = 0; i < learners[g].rules.size(); ++i) {
        const std::shared_ptr<Rule>& rule = learners[g].rules[i];
        if (rule->fixed_action()) continue;
        checkpoints->add(rule);
        const Action action = rule->decide({.norm = outcome.groups[g].norm});
        warnings->add_from_rule(g, i, action.warning);
        if (!action.skip) continue;
        record.skip_reason = rule->name();
        checkpoints->restore_all_but_last();
        return;
      }
    }
  }

  [[nodiscard]] double largest_element(std::span<const NormTask> norms, int group) const {
    const NormTask& task = *std::ranges::find(norms, kInfinity, &NormTask::order);
    const auto norm = static_cast<int>(std::ranges::find(task.groups, group) - task.groups.begin());
    return finish(task.partial(norm), task.question(norm, limits.float64)).norm;
  }
};

// The host fills in the record, and takes the writes from it.
void decide_on_host(ReducedNorms& measured, const FixedLimitsReport& report) {
  Decision& decision = measured.decision;
  StepRecord& record = decision.report->record;
  decision.loss_scale = measured.reducer->loss_scale().value;
  const bool earlier_stands = report.fill(record, measured.norms, decision.loss_scale);
  for (std::size_t g = 0; g < record.groups.size(); ++g) {
    // A clamp that no element reaches is left out, which spares a pass.
    if (record.after[g].clamped) decision.writes[g].push_back({.clamp = measured.clamps[g]});
    decision.set_host_factor(g, record.groups[g].factor);
  }
  if (earlier_stands) {
    decision.repeat(report.earlier);
  } else {
    measured.assign_blame(record);
  }
}

// The device computes the factors, and they stay there.
void decide_on_device(ReducedNorms& measured, const FixedLimits& limits) {
  Decision& decision = measured.decision;
  const Scalar& loss_scale = measured.reducer->loss_scale();
  const Buffer& message = measured.all_groups_norm().message;
  decision.on_device = message.device->decide(message, limits, {}, loss_scale);
  decision.device_loss_scale = loss_scale;
  const bool is_scaled = loss_scale.on_device || loss_scale.value != 1;
  for (int g = 0; g < limits.count; ++g) {
    if (is_scaled || may_clip(limits.groups[g])) decision.factors[g] = NAN;
    if (!limits.groups[g].exempt && measured.clamps[g] != kInfinity) {
      decision.writes[g].push_back({.clamp = measured.clamps[g]});
    }
  }
}

// Arranges for the record to be filled in when the report is first read.
void report_when_read(ReducedNorms& measured, FixedLimitsReport report) {
  ReportSource& source = *measured.decision.report;
  const Scalar& loss_scale = measured.reducer->loss_scale();
  std::vector<std::pair<const Buffer*, const Buffer*>> results;
  for (NormTask& task : measured.norms) {
    results.emplace_back(source.keep(std::move(task.message)),
                         source.keep(std::move(task.tensor_sums)));
  }
  source.when_read([report = std::move(report), results, norms = std::move(measured.norms),
                    tensor_sums_task = measured.tensor_sums_task, plan = measured.decision.plan,
                    reporting = measured.reporting, host_scale = loss_scale.value,
                    device_scale = source.keep(loss_scale.on_device)](StepRecord& record) mutable {
    for (std::size_t i = 0; i < norms.size(); ++i) {
      norms[i].message = *results[i].first;
      norms[i].tensor_sums = *results[i].second;
    }
    double scale = host_scale;
    if (*device_scale) scale = *device_scale->data<double>();
    if (report.fill(record, norms, scale)) {
      record = report.earlier->read();
    } else if (record.error.empty()) {
      assign_blame(*plan, norms[tensor_sums_task], scale,
                   {.per_parameter = reporting.per_parameter, .largest = reporting.logged},
                   *reporting.recent, record);
    }
  });
}

}  // namespace

void decide_fixed_limits(ReducedNorms& measured, const EarlierDecision& earlier,
                         const std::shared_ptr<RuleCheckpoints>& checkpoints) {
  Decision& decision = measured.decision;
  const NormReducer& reducer = *measured.reducer;
  FixedLimits& limits = *measured.fixed;
  limits.float64 = decision.float64;
  limits.tolerance = earlier.report ? kRoundingTolerance : 0;
  limits.schedule = reducer.settings().digest();
  limits.shared = decision.plan->layout.communicates();
  decision.writes.resize(limits.count);
  decision.factors.assign(limits.count, 1);

  FixedLimitsReport report{.limits = limits,
                           .clamps = measured.clamps,
                           .names = {},
                           .settings = reducer.settings(),
                           .under_scaler = measured.options.under_scaler,
                           .earlier = earlier.report};
  for (const RuledGroup& group : measured.groups) report.names.push_back(group.name);
  if (measured.is_forecast) {
    report.learners.assign(measured.groups.begin(), measured.groups.end());
    report.checkpoints = checkpoints;
    report.warnings = measured.reporting.warnings;
  }
  if (measured.on_host) {
    decide_on_host(measured, report);
  } else {
    decide_on_device(measured, limits);
    report_when_read(measured, std::move(report));
  }
}

}  // namespace gradclip
