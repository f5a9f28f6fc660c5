// Converts a saved state to JSON and back, for the C++ API. state.cpp describes the format.
#include <nlohmann/json.hpp>

#include "state/state.hpp"

namespace gradclip {
namespace {

using StateJson = nlohmann::json;

StateJson rule_to_json(const SavedRule& rule) {
  StateJson json = {{"settings", rule.settings}};
  if (rule.values) json["values"] = *rule.values;
  if (rule.steps) json["steps"] = *rule.steps;
  if (rule.averages) json["averages"] = *rule.averages;
  if (!rule.extras.empty()) json["extras"] = rule.extras;
  return json;
}

SavedRule rule_from_json(const StateJson& json) {
  SavedRule rule;
  if (json.contains("settings")) json["settings"].get_to(rule.settings);
  if (json.contains("values")) rule.values = json["values"].get<std::vector<double>>();
  if (json.contains("steps")) rule.steps = json["steps"].get<double>();
  if (json.contains("averages")) rule.averages = json["averages"].get<NumbersByName>();
  if (json.contains("extras")) json["extras"].get_to(rule.extras);
  return rule;
}

std::int64_t integer_at(const StateJson& json, const std::string& key) {
  const StateJson& value = json.at(key);
  if (!value.is_number_integer()) refuse_state("It is damaged: '" + key + "' is not an integer.");
  return value;
}

}  // namespace

std::string state_to_json(const SavedState& state) {
  StateJson learned = StateJson::object();
  for (const auto& [key, rule] : state.learned) learned[key] = rule_to_json(rule);
  const StateJson json = {
      {"version", kStateVersion}, {"steps", state.steps}, {"skips_in_a_row", state.skips_in_a_row},
      {"rules", state.rules},     {"learned", learned},   {"parameters", state.parameters},
      {"staged", state.staged}};
  return json.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true, StateJson::error_handler_t::replace);
}

SavedState state_from_json(const std::string& text) {
  try {
    const StateJson json = StateJson::parse(text);
    check_state_version(integer_at(json, "version"));
    SavedState state;
    state.steps = integer_at(json, "steps");
    state.skips_in_a_row = integer_at(json, "skips_in_a_row");
    json.at("rules").get_to(state.rules);
    state.staged = json.value("staged", false);
    state.parameters = json.value("parameters", SizesByName());
    const StateJson learned = json.value("learned", StateJson::object());
    for (const auto& entry : learned.items()) {
      state.learned[entry.key()] = rule_from_json(entry.value());
    }
    return state;
  } catch (const StateJson::exception& error) {
    refuse_state(std::string("It is damaged: ") + error.what());
  }
}

}  // namespace gradclip
