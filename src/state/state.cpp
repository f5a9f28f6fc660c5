// Version 1 of the stored state is one JSON object, or one Python dict, with these keys:
//
//   version, steps, skips_in_a_row
//                Integers.
//   rules        The rules' names, such as "A + B; C; exempt" for three groups.
//   learned      An entry for each rule that has state, under the key "group/position". The entry
//                has the rule's `settings` as text, and its `values`. A per-tensor rule has `steps`
//                and `averages` by parameter instead of `values`. Any rule may have `extras` by
//                name. A rule that is written in Python has its `state_dict()` under `own`.
//   parameters   Each parameter's size by name, or 0 where the size is not known. It is empty
//                unless a rule has averages.
//   staged       Whether other ranks hold other parameters.
//   by_stage     Only Python writes this. Under a key of the rank's own, it repeats what differs
//                between ranks; see gradclip/_clip/checkpoints.py.
#include "state/state.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/names.hpp"
#include "log/json.hpp"

namespace gradclip {
namespace {

// A sound state that belongs to another run. Only a strict load refuses it.
struct Misfit {
  std::string cause;
};

std::string key_of(std::size_t group, std::size_t position) {
  return std::to_string(group) + "/" + std::to_string(position);
}

std::vector<std::string> split(const std::string& text, const std::string& separator) {
  std::vector<std::string> parts;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::size_t end = std::min(text.find(separator, begin), text.size());
    parts.push_back(text.substr(begin, end - begin));
    begin = end + separator.size();
  }
  return parts;
}

// Returns each rule's name by its key, from the text in `SavedState::rules`.
std::map<std::string, std::string> names_by_key(const std::string& text) {
  std::map<std::string, std::string> names;
  const std::vector<std::string> groups = split(text, "; ");
  for (std::size_t g = 0; g < groups.size(); ++g) {
    const std::vector<std::string> rules = split(groups[g], " + ");
    for (std::size_t i = 0; i < rules.size(); ++i) names[key_of(g, i)] = rules[i];
  }
  return names;
}

std::string setting_text(const Setting& setting) {
  if (setting.value == kInfinity) return "inf";
  if (setting.value == -kInfinity) return "-inf";
  if (setting.whole) return std::to_string(static_cast<std::int64_t>(setting.value));
  return json_value(setting.value);
}

// `names` are the parameters of the rule's group. Each gets an average, even before the first step.
SavedRule saved_rule(const Rule& rule, const std::vector<std::string>& names) {
  Learned learned = rule.learned();
  SavedRule saved;
  for (const Setting& setting : rule.settings()) {
    saved.settings[setting.name] = setting_text(setting);
  }
  if (!learned.averages) {
    saved.values = std::move(learned.values);
    saved.extras = std::move(learned.extras);
    return saved;
  }
  NumbersByName averages(learned.averages->begin(), learned.averages->end());
  saved.steps = learned.values[0];
  saved.averages.emplace();
  for (const std::string& name : names) {
    (*saved.averages)[name] = averages[name];
    saved.extras[name] = learned.extras[name];
  }
  return saved;
}

// Returns what `Rule::restore` takes. Throws std::invalid_argument if a part is missing.
Learned learned_from(const SavedRule& saved, bool has_averages) {
  if (!has_averages) {
    if (!saved.values) throw std::invalid_argument("It lacks a rule's 'values'.");
    return {.values = *saved.values, .extras = saved.extras};
  }
  if (!saved.steps || !saved.averages) {
    throw std::invalid_argument("It lacks a rule's 'steps' or 'averages'.");
  }
  return {.values = {*saved.steps},
          .averages = Learned::Averages(saved.averages->begin(), saved.averages->end()),
          .extras = saved.extras};
}

void check_count(const std::string& key, std::int64_t count) {
  if (count >= 0 && count <= std::int64_t{1} << 53) return;
  throw std::invalid_argument("It is damaged: " + key + " is " + std::to_string(count) +
                              ", which is not a count.");
}

// The checks below each return why a state does not fit, if it does not.

// Limits and thresholds may change, but not a setting that the learned values depend on.
std::optional<Misfit> compare_settings(const SavedRule& saved, const Rule& rule) {
  for (const Setting& setting : rule.settings()) {
    const auto found = saved.settings.find(setting.name);
    if (!setting.shapes_state || found == saved.settings.end()) continue;
    if (found->second == setting_text(setting)) continue;
    return Misfit{"It is from " + rule.name() + " with " + setting.name + "=" + found->second +
                  ", not " + setting_text(setting) + "."};
  }
  return {};
}

// A parameter that is named only by its position counts as a module of its own.
std::string module_of(const std::string& name) {
  if (name.find_first_not_of("0123456789") == std::string::npos) return name;
  return name.substr(0, name.rfind('.') + 1);
}

// Looks for a parameter of `model` that `other` lacks, although `other` has its module.
std::optional<Misfit> find_missing_parameter(const SizesByName& model, const SizesByName& other) {
  std::set<std::string> other_modules;
  for (const auto& [name, size] : other) other_modules.insert(module_of(name));
  for (const auto& [name, size] : model) {
    if (other.contains(name) || !other_modules.contains(module_of(name))) continue;
    return Misfit{"It is from another model: only one of the two has the parameter " +
                  in_quotes(name) + "."};
  }
  return {};
}

// Whole modules may have been added or removed. A module that has changed shows that the state is
// from another model.
std::optional<Misfit> compare_models(const SizesByName& saved, const Plan& plan) {
  SizesByName present;
  for (const ParameterInfo& parameter : plan.parameters) present[parameter.name] = parameter.size;
  for (const auto& [name, size] : saved) {
    const auto found = present.find(name);
    if (found == present.end() || size == 0 || found->second == 0) continue;
    if (size == found->second) continue;
    return Misfit{"It is from another model: " + in_quotes(name) + " had " + std::to_string(size) +
                  " elements, and now has " + std::to_string(found->second) + "."};
  }
  if (auto misfit = find_missing_parameter(saved, present)) return misfit;
  return find_missing_parameter(present, saved);
}

// Removing a parameter from a list shifts the positions of those behind it.
std::optional<Misfit> compare_positions(const SavedState& state, const LoadOptions& options) {
  if (!options.unnamed_parameters || state.staged) return {};
  if (!state.parameters.contains(std::to_string(*options.unnamed_parameters))) return {};
  return Misfit{
      "It is for a longer list of parameters, and these parameters have no names by which to find "
      "their state. Give the Clipper the model, or named parameters."};
}

// Returns whether two stages use one name for different parameters. The replicas of a tied weight
// do not count, because they learn the same average.
bool stages_reuse_names(const SavedState& state) {
  std::map<std::pair<std::string, std::string>, double> seen;
  for (const auto& [stage_key, stage] : state.by_stage) {
    for (const auto& [rule_key, rule] : stage.learned) {
      if (!rule.averages) continue;
      for (const auto& [name, average] : *rule.averages) {
        if (seen.try_emplace({rule_key, name}, average).first->second != average) return true;
      }
    }
  }
  return false;
}

// Where stages reuse names, a stage can find its averages only if it has the same parameters as the
// stage that saved them.
std::optional<Misfit> compare_stages(const SavedState& state, const Plan& plan,
                                     const LoadOptions& options) {
  if (!state.staged || !stages_reuse_names(state)) return {};
  std::set<std::string> present_names;
  for (const ParameterInfo& parameter : plan.parameters) {
    if (parameter.in_model) present_names.insert(parameter.name);
  }
  std::set<std::string> saved_names;
  if (const auto own = state.by_stage.find(options.stage); own != state.by_stage.end()) {
    for (const auto& [name, size] : own->second.parameters) saved_names.insert(name);
  }
  if (present_names.empty() || present_names == saved_names) return {};
  return Misfit{
      "It was saved with a different pipeline split, and its stages reuse parameter names. Give "
      "the Clipper named parameters, under the names that they have in the whole model."};
}

// Refuses a misfit in a strict load, and otherwise keeps the first misfit for a warning. Returns
// whether there is no misfit.
bool fits(const std::optional<Misfit>& misfit, const LoadOptions& options, LoadResult& result) {
  if (!misfit) return true;
  if (options.strict) {
    throw std::invalid_argument(misfit->cause +
                                " With strict=False, what does not fit starts afresh.");
  }
  if (result.warning.empty()) {
    result.warning = "Part of gradclip's saved state starts afresh. " + misfit->cause;
  }
  return false;
}

}  // namespace

void refuse_state(const std::string& cause) {
  throw std::invalid_argument("gradclip cannot load this Clipper state. " + cause);
}

void check_state_version(std::int64_t version) {
  if (version == kStateVersion) return;
  refuse_state("It has version " + std::to_string(version) + ", and this gradclip reads version " +
               std::to_string(kStateVersion) + ". Upgrade gradclip to load a newer state.");
}

RuleStates::RuleStates(const std::vector<GroupSpec>& groups) {
  std::size_t plan_group = 0;
  for (std::size_t g = 0; g < groups.size(); ++g) {
    if (g > 0) names_ += "; ";
    if (groups[g].exempt) {
      names_ += "exempt";
      continue;
    }
    for (std::size_t i = 0; i < groups[g].rules.size(); ++i) {
      const std::shared_ptr<Rule>& rule = groups[g].rules[i];
      if (i > 0) names_ += " + ";
      names_ += rule->name();
      entries_.push_back({key_of(g, i), rule, plan_group, rule->learned()});
    }
    ++plan_group;
  }
}

bool RuleStates::learns() const {
  return std::ranges::any_of(entries_,
                             [](const Entry& entry) { return !entry.fresh.values.empty(); });
}

bool RuleStates::has_averages() const {
  return std::ranges::any_of(entries_,
                             [](const Entry& entry) { return entry.fresh.averages.has_value(); });
}

void RuleStates::start_afresh() {
  for (const Entry& entry : entries_) {
    if (!entry.fresh.values.empty()) entry.rule->restore(entry.fresh);
  }
}

SavedState RuleStates::save(const Plan& plan) const {
  SavedState state;
  state.rules = names_;
  state.staged = plan.layout.pipelined;
  for (const Entry& entry : entries_) {
    if (entry.rule->learned().values.empty()) continue;
    state.learned[entry.key] = saved_rule(*entry.rule, plan.groups[entry.plan_group].names);
  }
  if (has_averages()) {
    for (const ParameterInfo& parameter : plan.parameters) {
      if (parameter.in_model) state.parameters[parameter.name] = parameter.size;
    }
  }
  return state;
}

LoadResult RuleStates::load(const SavedState& state, const Plan& plan, const LoadOptions& options) {
  std::vector<Learned> before;
  before.reserve(entries_.size());
  for (const Entry& entry : entries_) before.push_back(entry.rule->learned());
  try {
    return load_or_throw(state, plan, options);
  } catch (const std::invalid_argument& error) {
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      if (!before[i].values.empty()) entries_[i].rule->restore(before[i]);
    }
    refuse_state(error.what());
  }
}

LoadResult RuleStates::load_or_throw(const SavedState& state, const Plan& plan,
                                     const LoadOptions& options) {
  check_count("steps", state.steps);
  check_count("skips_in_a_row", state.skips_in_a_row);
  LoadResult result;
  if (options.may_follow_fixed_rule && state.learned.empty()) {
    start_afresh();
    if (learns() || options.has_python_state) {
      result.warning = "This checkpoint has no state for gradclip's rule, which starts afresh.";
    }
    return result;
  }

  if (has_averages() && !fits(compare_stages(state, plan, options), options, result)) {
    start_afresh();
    return result;
  }
  if (options.strict && !options.model_was_checked) {
    fits(compare_positions(state, options), options, result);
  }
  if (state.rules != names_) {
    fits(Misfit{"It is from the rule " + state.rules + ", not " + names_ + "."}, options, result);
  }

  std::map<std::string, std::string> saved_names = names_by_key(state.rules);
  bool has_loaded_averages = false;
  for (const Entry& entry : entries_) {
    const Learned present = entry.rule->learned();
    if (!entry.fresh.values.empty()) entry.rule->restore(entry.fresh);
    if (saved_names[entry.key] != entry.rule->name()) continue;
    if (!present.values.empty()) {
      const auto saved = state.learned.find(entry.key);
      if (saved == state.learned.end()) {
        throw std::invalid_argument("It lacks 'learned' values for " + entry.rule->name() + ".");
      }
      if (!fits(compare_settings(saved->second, *entry.rule), options, result)) continue;
      entry.rule->restore(learned_from(saved->second, present.averages.has_value()));
      if (present.averages) has_loaded_averages = true;
    }
    result.loaded_keys.push_back(entry.key);
  }

  // A stage sees only its own parameters, so it cannot tell whether the model is the same.
  const bool has_stages = plan.layout.pipelined || state.staged;
  if (has_loaded_averages && !has_stages && !options.model_was_checked) {
    fits(compare_models(state.parameters, plan), options, result);
  }
  return result;
}

}  // namespace gradclip
