#include "engine/decide.hpp"
#include "engine/fixed_outcome.hpp"
#include "engine/rule_runner.hpp"
#include "history/json.hpp"

namespace gradclip {
namespace {

// Works out, from the same message, what the device has decided.
struct LateReport {
  std::shared_ptr<const Plan> plan;
  FirstRound round;
  RankSettings settings;
  std::vector<std::string> names;
  double host_loss_scale;
  const Buffer* loss_scale;
  std::vector<std::pair<const Buffer*, const Buffer*>> results;  // Each task's message and parts.
  bool under_scaler;
  BlameOptions blame;
  std::shared_ptr<RecentNorms> recent;
  std::shared_ptr<ReportSource> earlier;

  void operator()(StepRecord& record) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      round.norms[i].message = *results[i].first;
      round.norms[i].parts = *results[i].second;
    }
    const double scale = *loss_scale ? *loss_scale->data<double>() : host_loss_scale;
    const std::int64_t* header = round.norms[0].header();
    const FixedOutcome outcome = decide_fixed(header, *round.fixed, 1, scale);
    record.norm = reported_norm(outcome.norm, round.fixed->float64);
    if (outcome.skip)
      record.skip_reason = outcome.refused ? "refused" : nonfinite_reason(under_scaler);
    for (int g = 0; g < std::ssize(names); ++g) add_group(record, g, outcome.groups[g], scale);
    try {
      check_header(header, settings, scale);
    } catch (const std::invalid_argument& error) {
      record.error = error.what();
      return;
    }
    if (earlier && !record.clipped() && is_as_left(earlier->read(), record, header)) {
      const std::string fields = merged_objects(earlier->read().fields, record.fields);
      record = earlier->read();
      record.fields = fields;
      return;
    }
    if (std::string text = header_warning(header, settings); !text.empty()) {
      record.warnings.push_back(std::move(text));
    }
    assign_blame(*plan, round.norms[round.with_parts], scale, blame, *recent, record);
  }

  void add_group(StepRecord& record, int g, const GroupOutcome& outcome, double scale) const {
    const double clamp = round.clamps[g];
    const double limit = std::min(round.fixed->groups[g].max_norm, clamp);
    const bool clamped = clamp != kInfinity && largest_element(g) / scale * outcome.factor > clamp;
    record.groups.push_back({names[g], outcome.norm, limit, outcome.factor,
                             !record.skipped() && (outcome.factor < 1 || clamped)});
    record.after.push_back(after_factor(round.fixed->order, outcome.norm, outcome.factor, scale));
    if (clamped) record.after.back().least = 0;
    record.after.back().largest_element = clamp * (1 + kRoundingTolerance);
  }

  [[nodiscard]] double largest_element(int group) const {
    const NormTask& task = *std::ranges::find(round.norms, kInfinity, &NormTask::order);
    const auto norm = static_cast<int>(std::ranges::find(task.groups, group) - task.groups.begin());
    return finish(task.partial(norm), task.question(norm, true)).norm;
  }
};

}  // namespace

void decide_on_device(NormReducer& reducer, FirstRound round, const StepRequest& request,
                      PendingWrites& pending) {
  FixedLimits& limits = *round.fixed;
  limits.float64 = pending.float64;
  limits.tolerance = request.earlier ? kRoundingTolerance : 0;
  limits.schedule = reducer.settings().schedule;
  limits.shared = pending.plan->layout.communicates();
  const Scalar& loss_scale = reducer.loss_scale();
  pending.on_device = reducer.device().decide(round.norms[0].message, limits, {}, loss_scale);
  pending.device_loss_scale = loss_scale;

  const bool scaled = loss_scale.on_device || loss_scale.value != 1;
  pending.writes.resize(limits.count);
  for (int g = 0; g < limits.count; ++g) {
    pending.factors.push_back(scaled || limits.groups[g].max_norm != kInfinity ? NAN : 1);
    if (!limits.groups[g].exempt && round.clamps[g] != kInfinity) {
      pending.writes[g].push_back({.clamp = round.clamps[g]});
    }
  }

  ReportSource& report = *pending.report;
  LateReport late{pending.plan,
                  std::move(round),
                  reducer.settings(),
                  {},
                  loss_scale.value,
                  report.keep(loss_scale.on_device),
                  {},
                  request.under_scaler,
                  {request.per_parameter, request.logged},
                  request.recent,
                  request.earlier};
  for (const RuledGroup& group : request.groups) late.names.push_back(group.name);
  for (NormTask& task : late.round.norms) {
    late.results.emplace_back(report.keep(std::move(task.message)),
                              report.keep(std::move(task.parts)));
  }
  report.when_read(std::move(late));
}

}  // namespace gradclip
