#include "step/engine.hpp"

#include <cmath>
#include <iostream>
#include <set>
#include <utility>

#include "core/names.hpp"
#include "core/require.hpp"
#include "plan/patterns.hpp"
#include "rules/by_name.hpp"

namespace gradclip {

namespace {

// Refuses a rule that skips above a norm which an earlier rule's limit never lets through.
void check_that_skips_can_act(const Rules& rules) {
  std::map<double, double> limits_by_order;  // The least limit of the rules so far.
  for (const auto& rule : rules) {
    const Forecast forecast = forecast_of(*rule).value_or(Forecast{});
    double& limit = limits_by_order.try_emplace(rule->needs().order, kInfinity).first->second;
    if (forecast.skip_above < kInfinity && forecast.skip_above >= limit) {
      throw std::invalid_argument(rule->name() +
                                  " would never skip, because an earlier rule has already clipped "
                                  "the norm to less. Put it first.");
    }
    limit = std::min(limit, forecast.max_norm);
  }
}

}  // namespace

Engine::Engine(std::vector<GroupSpec> groups, EngineOptions options)
    : tracker(options.log, options.max_skips),
      specs_(std::move(groups)),
      options_(std::move(options)) {
  require(options_.max_skips >= 0, "max_skips must not be negative.");
  require(options_.layer_depth >= 0, "The depth of layers must not be negative.");
  reporting_.per_parameter = options_.per_parameter;
  reporting_.has_layers =
      options_.finds_layers || options_.layer_depth > 0 || !options_.layer_patterns.empty();
  reporting_.logged = tracker.has_log();
  reporting_.warnings = tracker.warnings();
  std::set<std::string> names{""};
  for (GroupSpec& spec : specs_) {
    require(names.insert(spec.name).second,
            "Groups need different names, and the names 'main' and '' are taken.");
    require(!spec.exempt || spec.rules.empty(), "An exempt group cannot have a rule.");
    require(std::ranges::count(spec.rules, nullptr) == 0, "A rule is null.");
    if (spec.exempt) continue;
    check_that_skips_can_act(spec.rules);
    if (spec.rules.empty()) spec.rules.push_back(measuring_rule());
    ruled_.push_back({spec.name, spec.rules});
  }
  states_ = RuleStates(specs_);
}

Engine::~Engine() {
  try {
    if (!tracker.has_log()) return;
    flush();
    // No caller is left to show these, and one of them may say that the log has lost steps.
    for (const std::string& warning : tracker.take_warnings()) {
      std::cerr << "warning: " << warning << '\n';
    }
  } catch (const std::exception&) {  // The device has shut down, so the last lines are lost.
  }
}

std::shared_ptr<const Plan> Engine::plan(Layout layout, std::vector<ParameterInfo> parameters,
                                         const std::vector<std::string>& other_names,
                                         bool without_patterns) const {
  std::vector<std::string> names;
  if (specs_.size() > 1) {  // The main group has no patterns.
    for (const ParameterInfo& parameter : parameters) names.push_back(parameter.name);
    names.insert(names.end(), other_names.begin(), other_names.end());
  }
  const NameIndex index(std::move(names));
  // The plan has the groups with rules first, followed by one group for all exempt parameters.
  const auto exempt_group = static_cast<int>(ruled_.size());
  std::vector<int> plan_groups;
  for (int g = 0, ruled = 0; g < std::ssize(specs_); ++g) {
    if (specs_[g].exempt) {
      plan_groups.push_back(exempt_group);
    } else {
      plan_groups.push_back(ruled++);
    }
    if (without_patterns) continue;
    for (const std::string& pattern : specs_[g].patterns) {
      const std::vector<std::int32_t> matches = index.matches(pattern);
      if (matches.empty() && !layout.pipelined) {
        throw std::invalid_argument(in_quotes(pattern) + " in the group " +
                                    in_quotes(specs_[g].name) +
                                    " matches none of the model's parameters.");
      }
      for (const std::int32_t i : matches) {
        if (i < std::ssize(parameters)) put_in_group(parameters[i], g);
      }
    }
  }
  for (ParameterInfo& parameter : parameters) {
    parameter.group = parameter.in_model ? plan_groups[parameter.group] : exempt_group;
  }
  Layers layers;
  if (options_.finds_layers) {
    layers = repeated_blocks(parameters);
  } else {
    layers = layers_of(parameters, options_.layer_depth, options_.layer_patterns);
  }
  return std::make_shared<Plan>(std::move(layout), std::move(parameters), ruled_.size() + 1,
                                wants_tensor_norms(ruled_, reporting_), std::move(layers));
}

bool Engine::needs_rows(int group) const {
  const auto needs_row_norms = [](const auto& rule) { return rule->needs().row_norms; };
  return group < std::ssize(ruled_) && std::ranges::any_of(ruled_[group].rules, needs_row_norms);
}

std::vector<RuledGroup> Engine::groups_for(const CallOptions& options) const {
  std::vector<RuledGroup> groups = ruled_;
  if (options.override_rules.empty()) return groups;
  Rules& rules = groups[0].rules;
  const Clipping own_clipping = clipping();

  groups[0].call_rules_are_fallback = own_clipping == Clipping::kUnknown &&
                                      options.rule_is_frameworks_limit &&
                                      std::ranges::all_of(options.override_rules, is_fixed);
  if (own_clipping != Clipping::kOnlySkips && !groups[0].call_rules_are_fallback) rules.clear();
  groups[0].first_call_rule = rules.size();
  rules.insert(rules.end(), options.override_rules.begin(), options.override_rules.end());
  return groups;
}

std::int64_t Engine::rule_digest(const CallOptions& options) const {
  return digest_of(groups_for(options));
}

void Engine::let_rules_catch_up() {
  if (unlearned_) std::exchange(unlearned_, {})->read();
}

double Engine::learned_sum() {
  let_rules_catch_up();
  double sum = 0;
  for (const RuledGroup& group : ruled_) {
    for (const auto& rule : group.rules) {
      for (const double value : rule->learned().values) {
        if (std::isfinite(value)) sum += value;
      }
    }
  }
  return sum;
}

Clipping Engine::clipping() const {
  Clipping result = Clipping::kOnlySkips;
  for (const auto& rule : ruled_[0].rules) {
    if (rule->clipping() == Clipping::kClips) return Clipping::kClips;
    if (rule->clipping() == Clipping::kUnknown) result = Clipping::kUnknown;
  }
  return result;
}

bool Engine::only_measures() const {
  const auto is_idle = [](const auto& rule) {
    const std::optional<Action> action = rule->fixed_action();
    return action && !sets_limit_or_clamp(*action);
  };
  return std::ranges::all_of(
      ruled_, [&](const RuledGroup& group) { return std::ranges::all_of(group.rules, is_idle); });
}

const Step* Engine::open_step() const {
  if (step_ && step_->is_counted()) return step_.get();
  return nullptr;
}

Decision Engine::decide(std::shared_ptr<const Plan> plan, Gradients gradients,
                        const CallOptions& options) {
  let_rules_catch_up();
  if (!options.same_step || open_step() == nullptr) end_step();

  const std::vector<RuledGroup> groups = groups_for(options);
  ReducedNorms measured(std::move(plan), std::move(gradients), groups, reporting_, options);
  if (const Step* open = open_step()) {
    measured.measure(open->latest(), tracker.steps + 1);
  } else {
    measured.measure({}, tracker.steps);
  }
  if (measured.earlier_step_has_ended()) end_step();

  // A new step exists only once its first decision has succeeded.
  std::shared_ptr<Step> step = step_;
  if (open_step() == nullptr) step = std::make_shared<Step>(tracker.steps + 1);
  Decision decision = step->decide(measured);
  decision.step = step_ = step;
  // While a graph is being captured, the host may not ask whether earlier reports have arrived.
  if (decision.is_captured()) return decision;
  if (measured.is_forecast) unlearned_ = decision.report;
  if (!options.is_traced) poll(/*logs_open_step=*/false);
  return decision;
}

void Engine::end_step() {
  if (step_) std::exchange(step_, {})->end(tracker);
}

bool Engine::still_holds(const std::shared_ptr<ReportSource>& report,
                         std::shared_ptr<const Plan> plan, Gradients gradients,
                         CallOptions options) const {
  options.on_host = true;
  const std::vector<RuledGroup> groups = groups_for(options);
  ReducedNorms measured(std::move(plan), std::move(gradients), groups, reporting_, options);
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
  tracker.close_log();
}

StepCounts Engine::counts() {
  tracker.settle(/*wait=*/true);
  const Step* step = open_step();
  if (step == nullptr) return tracker.counts;
  return tracker.counts_with(step->latest().report->read());
}

SavedState Engine::save_state(const Plan& plan) {
  const StepCounts so_far = counts();  // Reading the reports also lets the rules catch up.
  SavedState state = states_.save(plan);
  state.steps = so_far.steps;
  state.skips_in_a_row = so_far.skips_in_a_row;
  return state;
}

std::vector<std::string> Engine::load_state(const SavedState& state, const Plan& plan,
                                            const LoadOptions& options) {
  let_rules_catch_up();
  LoadResult result = states_.load(state, plan, options);
  end_step();
  tracker.resume(state.steps, state.skips_in_a_row);
  if (!result.warning.empty()) tracker.warn(result.warning, result.warning);
  return std::move(result.loaded_keys);
}

}  // namespace gradclip
