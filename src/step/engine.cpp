#include "step/engine.hpp"

#include <cmath>
#include <set>
#include <utility>

#include "core/names.hpp"
#include "core/require.hpp"
#include "gradclip/rules.hpp"
#include "plan/patterns.hpp"

namespace gradclip {

namespace {

void check_that_skips_can_act(const Rules& rules) {
  std::map<double, double> limits;  // So far, by order.
  for (const auto& rule : rules) {
    const std::optional<Action> action = rule->fixed_action();
    const Forecast forecast =
        action ? Forecast{action->limit} : rule->forecast().value_or(Forecast{});
    double& limit = limits.try_emplace(rule->needs().order, kInfinity).first->second;
    if (forecast.skip_above < kInfinity && forecast.skip_above >= limit) {
      throw std::invalid_argument(rule->name() +
                                  " would never skip, since an earlier rule has already clipped "
                                  "the norm to less. Put it first");
    }
    limit = std::min(limit, forecast.max_norm);
  }
}

}  // namespace

Engine::Engine(std::vector<GroupSpec> groups, EngineOptions options)
    : tracker(options.log, options.max_skips),
      specs_(std::move(groups)),
      options_(std::move(options)) {
  require(options_.max_skips >= 0, "max_skips must not be negative");
  require(options_.layer_depth >= 0, "the depth of layers must not be negative");
  reporting_.per_parameter = options_.per_parameter;
  reporting_.has_layers =
      options_.finds_layers || options_.layer_depth > 0 || !options_.layer_patterns.empty();
  reporting_.logged = tracker.has_log();
  std::set<std::string> names{""};
  for (GroupSpec& spec : specs_) {
    require(names.insert(spec.name).second,
            "groups need different names, and 'main' and '' are taken");
    require(!spec.exempt || spec.rules.empty(), "an exempt group cannot have a rule");
    require(std::ranges::count(spec.rules, nullptr) == 0, "a rule is null");
    if (spec.exempt) continue;
    check_that_skips_can_act(spec.rules);
    if (spec.rules.empty()) spec.rules.push_back(std::make_shared<Norm>(kInfinity));
    ruled_.push_back({spec.name, spec.rules});
    for (const auto& rule : spec.rules) fresh_.push_back(rule->learned());
  }
}

Engine::~Engine() {
  try {
    if (tracker.has_log()) flush();
  } catch (const std::exception&) {  // The device has gone, and the last lines with it.
  }
}

std::shared_ptr<const Plan> Engine::plan(Layout layout, std::vector<ParameterInfo> parameters,
                                         const std::vector<std::string>& other_names,
                                         bool without_patterns) const {
  std::vector<std::string> names(specs_.size() > 1 ? parameters.size() : 0);
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = parameters[i].name;
  if (specs_.size() > 1) names.insert(names.end(), other_names.begin(), other_names.end());
  const NameIndex index(std::move(names));
  std::vector<int> places;  // Of each spec, in the plan.
  for (int g = 0, ruled = 0; g < std::ssize(specs_); ++g) {
    places.push_back(specs_[g].exempt ? static_cast<int>(ruled_.size()) : ruled++);
    if (without_patterns) continue;
    for (const std::string& pattern : specs_[g].patterns) {
      const std::vector<std::int32_t> matches = index.matches(pattern);
      if (matches.empty() && !layout.pipelined) {
        throw std::invalid_argument(in_quotes(pattern) + " in the group " +
                                    in_quotes(specs_[g].name) +
                                    " matches none of the model's parameters");
      }
      for (const std::int32_t i : matches) {
        if (i < std::ssize(parameters)) put_in_group(parameters[i], g);
      }
    }
  }
  for (ParameterInfo& parameter : parameters) {
    parameter.group =
        parameter.in_model ? places[parameter.group] : static_cast<int>(ruled_.size());
  }
  Layers layers = options_.finds_layers
                      ? repeated_blocks(parameters)
                      : layers_of(parameters, options_.layer_depth, options_.layer_patterns);
  return std::make_shared<Plan>(std::move(layout), std::move(parameters), ruled_.size() + 1,
                                wants_tensor_norms(ruled_, reporting_), std::move(layers));
}

bool Engine::needs_rows(int group) const {
  const auto needs_them = [](const auto& rule) { return rule->needs().row_norms; };
  return group < std::ssize(ruled_) && std::ranges::any_of(ruled_[group].rules, needs_them);
}

std::vector<RuledGroup> Engine::overridden_groups(const CallOptions& options) const {
  if (options.override_rules.empty()) return {};
  std::vector<RuledGroup> groups = ruled_;
  Rules& rules = groups[0].rules;
  if (!only_skips()) rules.clear();
  groups[0].first_call_rule = rules.size();
  rules.insert(rules.end(), options.override_rules.begin(), options.override_rules.end());
  return groups;
}

std::int64_t Engine::rule_digest(const CallOptions& options) const {
  return digest_of(options.override_rules.empty() ? ruled_ : overridden_groups(options));
}

void Engine::let_rules_catch_up() {
  if (unlearned_) std::exchange(unlearned_, {})->read();
}

double Engine::learned_sum() {
  let_rules_catch_up();
  double sum = 0;
  for (const RuledGroup& group : ruled_) {
    for (const auto& rule : group.rules) {
      for (const double value : rule->learned().values) sum += std::isfinite(value) ? value : 0;
    }
  }
  return sum;
}

bool Engine::only_skips() const {
  return std::ranges::all_of(ruled_[0].rules, [](const auto& rule) {
    return dynamic_cast<SkipAbove*>(rule.get()) || dynamic_cast<SkipSpikes*>(rule.get());
  });
}

bool Engine::only_measures() const {
  const auto is_idle = [](const auto& rule) {
    const std::optional<Action> action = rule->fixed_action();
    return action && action->limit == kInfinity && action->clamp == kInfinity;
  };
  return std::ranges::all_of(
      ruled_, [&](const RuledGroup& group) { return std::ranges::all_of(group.rules, is_idle); });
}

const Step* Engine::open_step() const {
  return step_ && step_->is_counted() ? step_.get() : nullptr;
}

Decision Engine::decide(std::shared_ptr<const Plan> plan, Gradients gradients,
                        const CallOptions& options) {
  let_rules_catch_up();
  if (!options.same_step || open_step() == nullptr) end_step();

  const std::vector<RuledGroup> overridden = overridden_groups(options);
  ReducedNorms measured(std::move(plan), std::move(gradients),
                        overridden.empty() ? ruled_ : overridden, reporting_, options);
  if (const Step* open = open_step()) {
    measured.measure(open->latest(), tracker.steps + 1);
  } else {
    measured.measure({}, tracker.steps);
  }
  if (measured.earlier_step_has_ended()) end_step();

  // A new step exists only once its first decision has succeeded.
  const auto step = open_step() ? step_ : std::make_shared<Step>(tracker.steps + 1);
  Decision decision = step->decide(measured);
  decision.step = step_ = step;
  // While a graph is being captured, the host may not ask whether earlier reports have arrived.
  if (decision.is_captured()) return decision;
  if (measured.is_forecast) unlearned_ = decision.report;
  poll(/*logs_open_step=*/false);
  return decision;
}

void Engine::end_step() {
  if (step_) std::exchange(step_, {})->end(tracker);
}

bool Engine::still_holds(const std::shared_ptr<ReportSource>& report,
                         std::shared_ptr<const Plan> plan, Gradients gradients,
                         CallOptions options) const {
  options.on_host = true;
  const std::vector<RuledGroup> overridden = overridden_groups(options);
  ReducedNorms measured(std::move(plan), std::move(gradients),
                        overridden.empty() ? ruled_ : overridden, reporting_, options);
  measured.measure({report}, tracker.steps);
  return is_within(measured, report->read());
}

void Engine::poll(bool logs_open_step) {
  if (const Step* step = open_step()) {
    tracker.preview(step->entry(), {.waits = false, .logs = logs_open_step});
  } else {
    tracker.settle(/*wait=*/false);
  }
}

void Engine::flush() {
  tracker.settle(/*wait=*/true);
  if (const Step* step = open_step()) tracker.preview(step->entry(), {.waits = true, .logs = true});
}

StepCounts Engine::counts() {
  tracker.settle(/*wait=*/true);
  const Step* step = open_step();
  return step ? tracker.counts_with(step->latest().report->read()) : tracker.counts;
}

}  // namespace gradclip
