#include "step/reduced_norms.hpp"

#include <numeric>

#include "core/digest.hpp"
#include "core/forecast.hpp"

namespace gradclip {
namespace {

bool any_rule(const RuledGroup& group, bool Needs::*need) {
  return std::ranges::any_of(group.rules, [need](const auto& rule) { return rule->needs().*need; });
}

}  // namespace

std::optional<Forecast> forecast_of(const Rule& rule) {
  if (const std::optional<Action> action = rule.fixed_action()) {
    return Forecast{.max_norm = action->limit, .eps = action->eps};
  }
  return rule.forecast();
}

bool may_learn(std::span<const RuledGroup> groups) {
  return !std::ranges::all_of(
      groups, [&](const RuledGroup& group) { return std::ranges::all_of(group.rules, is_fixed); });
}

std::int64_t digest_of(std::span<const RuledGroup> groups) {
  Digest digest;
  for (const RuledGroup& group : groups) {
    for (const auto& rule : group.rules) {
      digest.add(rule->name()).add(rule->needs().order);
      for (const Setting& setting : rule->settings()) digest.add(setting.value);
      if (const auto action = rule->fixed_action()) {
        digest.add(action->limit).add(action->eps).add(action->clamp);
      }
    }
  }
  return digest.value();
}

bool wants_tensor_norms(std::span<const RuledGroup> groups, const ReportSettings& reporting) {
  const auto needs_tensor_norms = [](const RuledGroup& group) {
    return any_rule(group, &Needs::tensor_norms);
  };
  return reporting.per_parameter || reporting.has_layers ||
         std::ranges::any_of(groups, needs_tensor_norms);
}

ReducedNorms::ReducedNorms(std::shared_ptr<const Plan> plan, Gradients gradients,
                           std::span<const RuledGroup> ruled_groups,
                           const ReportSettings& report_settings, const CallOptions& call_options)
    : groups(ruled_groups),
      reporting(report_settings),
      options(call_options),
      rule_digest(digest_of(groups)) {
  decision.plan = std::move(plan);
  decision.gradients = std::move(gradients);
  // Across ranks the norm is always float32, since no rank knows the others' dtypes.
  decision.float64 = decision.gradients.has_float64 && !decision.plan->layout.communicates();
}

void ReducedNorms::measure(const EarlierDecision& earlier, std::int64_t steps_begun) {
  choose_tasks(/*is_first_decision=*/earlier.report == nullptr);
  try {
    if (has_clamps()) decision.gradients.check_clampable();
  } catch (const GradientError&) {
    decision.gradients.refuse();
  }
  RankSettings settings{.changed = options.changed, .ended = options.ended};
  if (decision.plan->layout.communicates()) {
    settings.schedule = schedule_digest();
    settings.rule = rule_digest;
    if (may_learn(groups)) settings.steps = steps_begun;
  }
  reducer.emplace(*decision.plan, decision.gradients, settings, options.loss_scale);
  unscale_still_scaled();
  reducer->run(norms, rows);

  choose_who_decides(earlier);
  if (!on_host) return;
  reducer->read(norms, rows);
  reducer->check(all_groups_norm());
}

// Sets `by_rules` and `on_host`. A device decides wherever it can, so that the host need not wait.
void ReducedNorms::choose_who_decides(const EarlierDecision& earlier) {
  const Layout& layout = decision.plan->layout;
  // A device recognises gradients that were already clipped only by a norm within the limit. That
  // test fails for other rules, for clamps and for order 0, so the host decides those cases.
  const bool adds_to_earlier = earlier.report && (rule_digest != earlier.rule_digest ||
                                                  has_clamps() || all_groups_norm().order == 0);
  const bool names_stages =
      !layout.stages.empty() && (reporting.per_parameter || reporting.has_layers);
  const Device& device = reducer->device();
  const bool waits =
      names_stages || options.on_host || options.error_if_nonfinite || device.is_host();
  // A forecast helps only if the optimizer can skip on the device, and the kernels can decide
  // there.
  const bool may_forecast =
      options.fused_step && !waits && !earlier.report && options.still_scaled.empty();
  if (!fixed && may_forecast && device.runs_kernels() && !decision.gradients.has_float64 &&
      !device.is_capturing()) {
    fixed = forecast_limits();
    is_forecast = fixed.has_value();
  }
  by_rules = !fixed || adds_to_earlier || !options.still_scaled.empty();
  on_host = by_rules || waits;
}

// Sets `clamps`, and sets `fixed` if one fixed limit and one clamp for each group express the
// rules.
void ReducedNorms::find_fixed_limits(double order) {
  bool fits = std::ssize(groups) < FixedLimits::kMostGroups && !needs_peak(order);
  FixedLimits limits{.order = order, .skips = true, .count = static_cast<int>(groups.size()) + 1};
  clamps.assign(groups.size(), kInfinity);
  for (std::size_t g = 0; g < groups.size(); ++g) {
    for (const auto& rule : groups[g].rules) {
      const std::optional<Action> action = rule->fixed_action();
      fits = fits && action && rule->needs().order == order;
      if (fits && action->limit != kInfinity) {
        fits = limits.groups[g].max_norm == kInfinity && clamps[g] == kInfinity;
        limits.groups[g] = {{action->limit, action->eps}};
      }
      if (action) clamps[g] = std::min(clamps[g], action->clamp);
    }
  }
  if (!fits) return;
  limits.groups[groups.size()].exempt = true;
  fixed = limits;
}

// Returns the limits that the rules' forecasts give, if a device can evaluate them. That needs each
// group to have any number of rules that skip, followed by at most one rule that clips.
std::optional<FixedLimits> ReducedNorms::forecast_limits() const {
  const double order = all_groups_norm().order;
  if (std::ssize(groups) >= FixedLimits::kMostGroups || has_clamps() || order < 1) return {};
  FixedLimits limits{.order = order, .skips = true, .count = static_cast<int>(groups.size()) + 1};
  for (std::size_t g = 0; g < groups.size(); ++g) {
    Forecast& combined = limits.groups[g];
    for (const auto& rule : groups[g].rules) {
      std::optional<Forecast> next = forecast_of(*rule);
      if (!next || rule->needs().order != order || may_clip(combined)) return {};
      next->skip_above = std::min(combined.skip_above, next->skip_above);
      combined = *next;
    }
  }
  limits.groups[groups.size()].exempt = true;
  return limits;
}

// Lists all measurements that the rules are known to need, so that the host waits only once.
void ReducedNorms::choose_tasks(bool is_first_decision) {
  const Plan& plan = *decision.plan;
  const double rule_order = groups[0].rules[0]->needs().order;
  find_fixed_limits(rule_order);
  const double order = needs_peak(rule_order) ? 2 : rule_order;
  std::vector<int> all(plan.groups.size());
  std::iota(all.begin(), all.end(), 0);
  norms.push_back({.order = order, .groups = all, .last_is_exempt = true});
  if (order != 1 && order != 2 && order != kInfinity) {
    tensor_sums_task = 1;
    norms.push_back({.groups = all, .tensor_sums_only = true});
  }
  norms.back().with_tensor_sums = true;
  // If a device decides a skip, the host cannot ask for the non-finite names afterwards.
  norms.back().joins_tensor_sums =
      plan.layout.has_device_group() || wants_tensor_norms(groups, reporting);

  NormTask max_abs_task{.order = kInfinity};
  for (int g = 0; g < std::ssize(groups); ++g) {
    if (clamps[g] != kInfinity && order != kInfinity) max_abs_task.groups.push_back(g);
    if (is_first_decision && any_rule(groups[g], &Needs::row_norms)) {
      rows.push_back({g, GroupRows(plan, g, decision.gradients)});
    }
  }
  if (!max_abs_task.groups.empty()) norms.push_back(std::move(max_abs_task));
}

// Returns a digest of everything that determines which collectives follow the first.
std::int64_t ReducedNorms::schedule_digest() const {
  Digest digest;
  for (const bool flag : {reporting.per_parameter, reporting.has_layers, options.has_user_rules,
                          decision.plan->layout.has_empty_mapping, fixed.has_value()}) {
    digest.add(flag ? 1 : 0);
  }
  for (std::size_t g = 0; g < groups.size(); ++g) {
    digest.add(clamps[g] != kInfinity ? 1 : 0);
    for (const auto& rule : groups[g].rules) {
      const Needs needs = rule->needs();
      digest.add(needs.order).add(needs.tensor_norms ? 1 : 0).add(needs.row_norms ? 1 : 0);
    }
  }
  return digest.value();
}

// Unscales the gradients that still carry the loss scale. That is only recorded as a pending write,
// which every measurement treats as if it had been made.
void ReducedNorms::unscale_still_scaled() {
  if (options.still_scaled.empty()) return;
  std::vector<std::vector<RowPiece>> pieces(decision.plan->groups.size());
  for (const std::int32_t tensor : options.still_scaled) {
    std::vector<RowPiece>& group_pieces = pieces[decision.plan->parameters.at(tensor).group];
    group_pieces.push_back({tensor, std::ssize(group_pieces)});
  }
  for (std::size_t g = 0; g < pieces.size(); ++g) {
    if (pieces[g].empty()) continue;
    std::vector<double> factors(pieces[g].size(), 1 / options.remaining_scale);
    reducer->writes[g].push_back(row_write(std::move(pieces[g]), std::move(factors)));
  }
}

bool ReducedNorms::earlier_step_has_ended() const {
  if (!on_host) return options.ended;
  return all_groups_norm().header()[Header::kEnded] > 0;
}

void ReducedNorms::assign_blame(StepRecord& record) {
  const Plan& plan = *decision.plan;
  NormTask& task = norms[tensor_sums_task];
  if (record.overflowed() && !task.joins_tensor_sums) reducer->join_tensor_sums(task);
  // Where an accelerator can decide, the hosts of other ranks in its group may not know of a skip.
  const bool all_hosts_know_of_skip =
      !plan.layout.has_device_group() || !(fixed || forecast_limits());
  const bool reports_names = reporting.per_parameter || reporting.has_layers;
  const bool across_stages = !plan.layout.stages.empty() &&
                             (reports_names || (all_hosts_know_of_skip && record.overflowed()));
  gradclip::assign_blame(plan, task, reducer->loss_scale().value,
                         {.per_parameter = reporting.per_parameter,
                          .largest = reporting.logged,
                          .across_stages = across_stages},
                         *reporting.recent, record);
}

}  // namespace gradclip
