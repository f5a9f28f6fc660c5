#include "engine/step.hpp"

#include <numeric>

#include "core/digest.hpp"
#include "engine/decide.hpp"

namespace gradclip {
namespace {

bool any_rule(const RuledGroup& group, bool Needs::*need) {
  return std::ranges::any_of(group.rules, [need](const auto& rule) { return rule->needs().*need; });
}

// Fills in `round.fixed` and `round.clamps`.
void find_fixed_limits(std::span<const RuledGroup> groups, double order, FirstRound& round) {
  bool fits = std::ssize(groups) < FixedLimits::kMostGroups && !needs_peak(order);
  FixedLimits limits{.order = order, .skips = true, .count = static_cast<int>(groups.size()) + 1};
  round.clamps.assign(groups.size(), kInfinity);
  for (std::size_t g = 0; g < groups.size(); ++g) {
    for (const auto& rule : groups[g].rules) {
      const std::optional<Action> action = rule->fixed_action();
      fits = fits && action && rule->needs().order == order;
      if (fits && action->limit != kInfinity) {
        fits = limits.groups[g].max_norm == kInfinity && round.clamps[g] == kInfinity;
        limits.groups[g] = {action->limit, action->eps};
      }
      if (action) round.clamps[g] = std::min(round.clamps[g], action->clamp);
    }
  }
  if (!fits) return;
  limits.groups[groups.size()].exempt = true;
  round.fixed = limits;
}

// All that the rules are known to need, so that one wait serves.
FirstRound first_round(const Plan& plan, const Gradients& gradients, const StepRequest& request) {
  const double asked = request.groups[0].rules[0]->needs().order;
  FirstRound round;
  find_fixed_limits(request.groups, asked, round);
  const double order = needs_peak(asked) ? 2 : asked;
  std::vector<int> all(plan.groups.size());
  std::iota(all.begin(), all.end(), 0);
  round.norms.push_back({.order = order, .groups = all, .last_is_exempt = true});
  if (order != 1 && order != 2 && order != kInfinity) {
    round.with_parts = 1;
    round.norms.push_back({.groups = all, .parts_only = true});
  }
  round.norms.back().with_parts = true;
  // Where the host does not see a skip, the names for it must be ready beforehand.
  round.norms.back().joins_parts =
      plan.layout.has_device_group() ||
      wants_tensor_norms(request.groups, request.per_parameter, request.has_layers);

  NormTask largest{.order = kInfinity};
  for (int g = 0; g < std::ssize(request.groups); ++g) {
    if (round.clamps[g] != kInfinity && order != kInfinity) largest.groups.push_back(g);
    if (!request.earlier && any_rule(request.groups[g], &Needs::row_norms)) {
      round.rows.push_back({g, GroupRows(plan, g, gradients)});
    }
  }
  if (!largest.groups.empty()) round.norms.push_back(std::move(largest));
  return round;
}

// Of all that decides which collectives follow the first.
std::int64_t schedule_digest(const Plan& plan, const StepRequest& request,
                             const FirstRound& round) {
  Digest digest;
  digest.add(request.per_parameter ? 1 : 0).add(request.has_layers ? 1 : 0);
  digest.add(plan.layout.names_nothing ? 1 : 0).add(round.fixed ? 1 : 0);
  for (std::size_t g = 0; g < request.groups.size(); ++g) {
    digest.add(request.groups[g].rules[0]->needs().order).add(round.clamps[g] != kInfinity ? 1 : 0);
    for (const auto& rule : request.groups[g].rules) {
      const Needs needs = rule->needs();
      digest.add(needs.order).add(needs.tensor_norms ? 1 : 0).add(needs.row_norms ? 1 : 0);
    }
  }
  return digest.value();
}

}  // namespace

std::int64_t rule_digest(std::span<const RuledGroup> groups) {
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

bool wants_tensor_norms(std::span<const RuledGroup> groups, bool per_parameter, bool has_layers) {
  return per_parameter || has_layers || std::ranges::any_of(groups, [](const RuledGroup& group) {
           return any_rule(group, &Needs::tensor_norms);
         });
}

bool is_as_left(const StepRecord& earlier, const StepRecord& now, const std::int64_t* header) {
  if (header[Header::kChanged] > 0 || earlier.overflowed() != now.overflowed()) return false;
  for (std::size_t g = 0; !earlier.skipped() && g < now.groups.size(); ++g) {
    const AfterWrites& after = earlier.after[g];
    const double norm = now.groups[g].norm;
    if (after.order == now.after[g].order && !(norm >= after.least && norm <= after.most)) {
      return false;
    }
    // Here `now` holds the largest element itself, where it has been measured.
    const double largest = now.after[g].largest_element;
    if (largest != kInfinity && largest > after.largest_element) return false;
  }
  return true;
}

PendingWrites decide_step(std::shared_ptr<const Plan> plan, Gradients gradients,
                          const StepRequest& request) {
  PendingWrites pending;
  pending.plan = std::move(plan);
  pending.gradients = std::move(gradients);
  const Layout& layout = pending.plan->layout;
  // Across ranks the norm is always float32, since no rank knows the others' dtypes.
  pending.float64 = pending.gradients.has_float64 && !layout.communicates();
  pending.report = std::make_shared<ReportSource>();
  StepRecord& record = pending.report->record;
  record.step = request.step;
  record.per_parameter = request.per_parameter;
  record.no_gradients =
      std::ranges::find(pending.gradients.present, true) == pending.gradients.present.end();

  FirstRound round = first_round(*pending.plan, pending.gradients, request);
  const bool clamps = std::ranges::min(round.clamps) != kInfinity;
  try {
    if (clamps) pending.gradients.check_clampable();
  } catch (const GradientError&) {
    pending.gradients.refuse();
  }
  RankSettings settings{.steps = request.step, .changed = request.changed};
  if (layout.communicates()) {
    settings.schedule = schedule_digest(*pending.plan, request, round);
    settings.rule = rule_digest(request.groups);
  }
  NormReducer reducer(*pending.plan, pending.gradients, settings, request.loss_scale);
  reducer.run(round.norms, round.rows);

  const bool names_stages = !layout.stages.empty() && (request.per_parameter || request.has_layers);
  const bool needs_host = request.on_host || names_stages || !round.fixed ||
                          (request.earlier && (request.new_rule || clamps));
  if (needs_host || reducer.device().is_host()) {
    decide_on_host(reducer, std::move(round), request, pending);
  } else {
    decide_on_device(reducer, std::move(round), request, pending);
  }
  return pending;
}

}  // namespace gradclip
