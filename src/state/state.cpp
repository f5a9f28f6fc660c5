// The Clipper's state, version 1: one JSON object.
//
//   version, steps, skips_in_a_row   integers
//   rules        the rules' names: "A + B; C; exempt" for three groups
//   learned      by "group/position", for each rule with state: its `settings`, as text; and its
//                `values`, or for a per-tensor rule its `steps` and `averages`, by parameter;
//                and maybe `extras`, by name
//   parameters   name to size, or to 0 where that is not known; empty unless a rule has averages
//   staged       whether other ranks hold other parameters
#include <nlohmann/json.hpp>
#include <set>

#include "core/names.hpp"
#include "step/engine.hpp"

namespace gradclip {
namespace {

using StateJson = nlohmann::json;

constexpr int kVersion = 1;

struct Misfit : std::invalid_argument {  // Sound state, but of another run: `strict` refuses it.
  using std::invalid_argument::invalid_argument;
};

struct Place {
  std::string key;
  Rule& rule;
  const std::vector<std::string>& names;
};

std::string key_of(std::size_t group, std::size_t position) {
  return std::to_string(group) + "/" + std::to_string(position);
}

std::vector<Place> places_of(const std::vector<GroupSpec>& specs, const Plan& plan) {
  std::vector<Place> places;
  for (std::size_t g = 0, ruled = 0; g < specs.size(); ruled += specs[g++].exempt ? 0 : 1) {
    for (std::size_t i = 0; i < specs[g].rules.size(); ++i) {
      places.push_back({key_of(g, i), *specs[g].rules[i], plan.groups[ruled].names});
    }
  }
  return places;
}

std::string rule_names(const std::vector<GroupSpec>& specs) {
  std::string text;
  for (const GroupSpec& spec : specs) {
    text += std::string(text.empty() ? "" : "; ") + (spec.exempt ? "exempt" : "");
    for (const auto& rule : spec.rules)
      text += (&rule == spec.rules.data() ? "" : " + ") + rule->name();
  }
  return text;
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

// From the text of `rule_names`.
std::map<std::string, std::string> names_by_key(const std::string& text) {
  std::map<std::string, std::string> names;
  const std::vector<std::string> groups = split(text, "; ");
  for (std::size_t g = 0; g < groups.size(); ++g) {
    const std::vector<std::string> rules = split(groups[g], " + ");
    for (std::size_t i = 0; i < rules.size(); ++i) names[key_of(g, i)] = rules[i];
  }
  return names;
}

// As text, since JSON has no infinity.
std::string setting_text(const Setting& setting) {
  if (std::isinf(setting.value)) return setting.value > 0 ? "inf" : "-inf";
  return (setting.whole ? StateJson(static_cast<std::int64_t>(setting.value))
                        : StateJson(setting.value))
      .dump();
}

const StateJson& member(const StateJson& object, const std::string& key) {
  if (!object.is_object())
    throw std::invalid_argument("it is damaged: no dict holds " + in_quotes(key));
  if (!object.contains(key)) throw std::invalid_argument("it lacks " + in_quotes(key));
  return object[key];
}

std::int64_t count_at(const StateJson& state, const std::string& key) {
  const StateJson& value = member(state, key);
  if (!value.is_number_integer() || value < 0 || value > std::int64_t{1} << 53) {
    throw std::invalid_argument(key + " is " + value.dump() + ", which is no count");
  }
  return value;
}

// A parameter that is named only by its position is a layer of its own.
std::string module_of(const std::string& name) {
  if (name.find_first_not_of("0123456789") == std::string::npos) return name;
  return name.substr(0, name.rfind('.') + 1);
}

// Layers may have come and gone. But one that has changed shows that this is another model.
void check_model(const StateJson& saved, const Plan& plan) {
  std::map<std::string, std::int64_t> sizes[2] = {saved, {}};
  for (const ParameterInfo& parameter : plan.parameters) sizes[1][parameter.name] = parameter.size;
  for (const int side : {0, 1}) {
    std::set<std::string> modules;
    for (const auto& entry : sizes[1 - side]) modules.insert(module_of(entry.first));
    for (const auto& [name, size] : sizes[side]) {
      const auto other = sizes[1 - side].find(name);
      if (other == sizes[1 - side].end()) {
        if (!modules.contains(module_of(name))) continue;
        throw Misfit("it is from another model: only one has the parameter " + in_quotes(name));
      }
      if (size == other->second || size == 0 || other->second == 0) continue;
      throw Misfit("it is from another model: " + in_quotes(name) + " had " + std::to_string(size) +
                   " elements, and has " + std::to_string(other->second));
    }
  }
}

Learned learned_in(const StateJson& entry, const Place& place, bool per_tensor) {
  const StateJson& saved = member(entry, "settings");
  for (const Setting& setting : place.rule.settings()) {
    if (!setting.shapes_state || !saved.contains(setting.name)) continue;
    const std::string text = saved[setting.name];
    if (text == setting_text(setting)) continue;
    throw Misfit("it is from " + place.rule.name() + " with " + setting.name + "=" + text +
                 ", not " + setting_text(setting));
  }
  using Numbers = std::map<std::string, double>;
  const auto extras = entry.contains("extras") ? entry["extras"].get<Numbers>() : Numbers();
  if (!per_tensor) return {member(entry, "values").get<std::vector<double>>(), {}, extras};
  const auto averages = member(entry, "averages").get<Numbers>();
  return {{member(entry, "steps").get<double>()}, {{averages.begin(), averages.end()}}, extras};
}

}  // namespace

std::string Engine::save_state(const Plan& plan) {
  const StepCounts so_far = counts();
  StateJson learned = StateJson::object();
  StateJson sizes = StateJson::object();
  for (const Place& place : places_of(specs_, plan)) {
    const auto [values, averages, extras] = place.rule.learned();
    if (values.empty()) continue;
    StateJson& entry = learned[place.key] = {{"settings", StateJson::object()}};
    for (const Setting& setting : place.rule.settings())
      entry["settings"][setting.name] = setting_text(setting);
    if (!averages) {
      entry["values"] = values;
      if (!extras.empty()) entry["extras"] = extras;
      continue;
    }
    const std::map<std::string, double> known(averages->begin(), averages->end());
    entry["steps"] = values[0];
    entry["averages"] = StateJson::object();
    // The keys are those of the present model, also before the first step.
    for (const std::string& name : place.names) {
      entry["averages"][name] = known.contains(name) ? known.at(name) : 0;
      entry["extras"][name] = extras.contains(name) ? extras.at(name) : 0;
    }
    if (!sizes.empty()) continue;
    for (const ParameterInfo& parameter : plan.parameters) {
      if (parameter.in_model) sizes[parameter.name] = parameter.size;
    }
  }
  const StateJson state = {{"version", kVersion},
                           {"steps", so_far.steps},
                           {"skips_in_a_row", so_far.skips_in_a_row},
                           {"rules", rule_names(specs_)},
                           {"learned", learned},
                           {"parameters", sizes},
                           {"staged", plan.layout.pipelined}};
  return state.dump(-1, ' ', true, StateJson::error_handler_t::replace);
}

std::vector<std::string> Engine::load_state(const std::string& text, const Plan& plan,
                                            bool strict) {
  let_rules_catch_up();
  const std::vector<Place> places = places_of(specs_, plan);
  std::vector<Learned> before;
  before.reserve(places.size());
  for (const Place& place : places) before.push_back(place.rule.learned());
  std::vector<std::string> loaded;
  std::string misfit;
  // Runs a part of the loading. Unless `strict`, a part that does not fit is left out.
  const auto attempt = [&](const auto& part) {
    try {
      part();
    } catch (const Misfit& error) {
      if (strict) throw;
      if (misfit.empty()) misfit = error.what();
    }
  };
  const auto refuse = [&](const std::string& cause) {
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (!before[i].values.empty()) places[i].rule.restore(before[i]);
    }
    return std::invalid_argument("cannot load this Clipper state: " + cause);
  };
  try {
    const StateJson state = StateJson::parse(text);
    if (member(state, "version") != kVersion) {
      throw std::invalid_argument(
          "it has version " + state["version"].dump() +
          ", and this gradclip reads version 1; a newer one needs an upgrade");
    }
    const std::string rules = member(state, "rules");
    attempt([&] {
      if (rules == rule_names(specs_)) return;
      throw Misfit("it is from the rule " + rules + ", not " + rule_names(specs_));
    });
    const std::int64_t steps = count_at(state, "steps");
    const std::int64_t skips = count_at(state, "skips_in_a_row");
    std::map<std::string, std::string> saved_names = names_by_key(rules);
    bool checks_model = false;
    for (std::size_t i = 0; i < places.size(); ++i) {
      const Place& place = places[i];
      const bool per_tensor = before[i].averages.has_value();
      const Learned& fresh = fresh_[i];  // What does not fit starts afresh.
      if (!fresh.values.empty()) place.rule.restore(fresh);
      if (saved_names[place.key] != place.rule.name()) continue;
      attempt([&] {
        if (!before[i].values.empty()) {
          place.rule.restore(
              learned_in(member(member(state, "learned"), place.key), place, per_tensor));
        }
        loaded.push_back(place.key);
        checks_model = checks_model || per_tensor;
      });
    }
    if (checks_model && !plan.layout.pipelined && member(state, "staged") == false) {
      attempt([&] { check_model(member(state, "parameters"), plan); });
    }
    end_step();
    tracker.resume(steps, skips);
  } catch (const Misfit& error) {
    throw refuse(error.what() +
                 std::string(". With strict=False, what does not fit starts afresh"));
  } catch (const std::invalid_argument& error) {
    throw refuse(error.what());
  } catch (const StateJson::exception& error) {
    throw refuse(std::string("it is damaged: ") + error.what());
  }
  if (!misfit.empty()) tracker.warn(misfit, "part of the saved state starts afresh: " + misfit);
  return loaded;
}

}  // namespace gradclip
