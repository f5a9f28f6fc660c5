#include "log/json.hpp"

#include <nlohmann/json.hpp>

#include "core/require.hpp"
#include "diagnose/origin.hpp"

namespace gradclip {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kLogVersion = 1;
constexpr std::size_t kMostLoggedNames = 20;  // After a NaN loss every parameter is non-finite.

// The library writes a number that is not finite as null.
std::string text_of(const Json& json) {
  return json.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

Json object_of(const NamedNumbers& numbers) {
  Json::object_t object;
  // The names are unique, so they are appended without the linear search that `insert` would make.
  object.reserve(numbers.size());
  for (const auto& [name, number] : numbers) object.emplace_back(name, number);
  return object;
}

Json json_of(const Sketches& sketches) {
  Json parameters = Json::array();
  for (const auto& [name, shape, values] : sketches.parameters) {
    parameters.push_back({{"name", name}, {"shape", shape}, {"values", values}});
  }
  return {{"precision", sketches.precision}, {"parameters", std::move(parameters)}};
}

void add_group(Json& json, const GroupStats& group) {
  json["grad_norm"] = group.norm;
  json["limit"] = group.limit;
  json["factor"] = group.factor;
  json["clipped"] = group.clipped;
}

void add_record(Json& json, const StepRecord& record, bool logged) {
  json["step"] = record.step;
  add_group(json, record.groups.front());
  json["grad_norm"] = record.norm;
  json["clipped"] = record.clipped();
  json["skipped"] = record.skipped();
  const std::vector<std::string>& names = record.nonfinite;
  const std::size_t shown = logged ? std::min(names.size(), kMostLoggedNames) : names.size();
  json["nonfinite"] = std::vector(names.begin(), names.begin() + std::ptrdiff_t(shown));
  if (record.skipped()) json["skip_reason"] = record.skip_reason;
  if (record.in_backward) {
    json["applied_norm"] = record.in_backward->applied_norm;
    if (record.skipped()) json["already_stepped"] = record.in_backward->already_stepped;
  }
  if (logged && !names.empty()) {
    json["nonfinite_count"] = names.size();
    json["parameter_count"] = record.parameter_count;
    json["last_nonfinite"] = names.back();
  }
  if (record.groups.size() > 1) {
    Json::object_t groups;
    groups.reserve(record.groups.size());
    for (const GroupStats& group : record.groups) {
      add_group(groups.emplace_back(group.name, Json()).second, group);
    }
    json["groups"] = std::move(groups);
  }
  if (record.per_parameter || (logged && !record.largest.empty())) {
    json["largest"] = object_of(record.largest);
  }
  if (record.per_parameter && !logged) json["norms"] = object_of(record.norms);
  if (!record.layers.empty()) json["layers"] = object_of(record.layers);
  // Recent norms are no part of the saved state, so an ordinary report does not depend on them.
  if (!record.grew.empty() && (logged || record.skipped())) json["grew"] = object_of(record.grew);
  for (const ReplicaMismatch& mismatch : record.replica_mismatches) {
    json["replica_mismatches"].push_back({{"name", mismatch.name}, {"ranks", mismatch.ranks}});
  }
}

// Adds a member to an object's text. Parsing the text instead would take quadratic time.
void add_member(std::string& object, const std::string& name, const std::string& value) {
  if (value.empty()) return;
  object.pop_back();
  if (object.size() > 1) object += ',';
  object += text_of(name) + ':' + value + '}';
}

template <class T>
Json value_or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

std::string culprits_text(const std::vector<Culprit>& culprits) {
  std::string list = "[";
  for (const Culprit& culprit : culprits) {
    std::string text = text_of({{"rank", culprit.rank},
                                {"micro_batch", culprit.micro_batch},
                                {"norm", culprit.norm},
                                {"ratio", culprit.ratio}});
    add_member(text, "fields", culprit.fields);
    if (list.size() > 1) list += ',';
    list += text;
  }
  return list + ']';
}

std::string origin_text(const Origin& origin) {
  Json json = {{"module", value_or_null(origin.module)},
               {"phase", phase_name(origin.phase)},
               {"rank", value_or_null(origin.rank)},
               {"micro_batch", value_or_null(origin.micro_batch)}};
  if (origin.parameter) json["parameter"] = *origin.parameter;
  std::string text = text_of(json);
  add_member(text, "fields", origin.fields);
  return text;
}

void add_trace(std::string& text, const Trace& trace) {
  add_member(text, "culprits", culprits_text(trace.culprits));
  if (!trace.culprits_unknown.empty()) {
    add_member(text, "culprits_unknown", text_of(trace.culprits_unknown));
  }
  if (!trace.culprits.empty()) add_member(text, "traced_ranks", text_of(trace.traced_ranks));
  add_member(text, "only_batch", trace.only_batch);
  if (!std::isnan(trace.noise_scale)) add_member(text, "noise_scale", text_of(trace.noise_scale));
  if (trace.origin) add_member(text, "origin", origin_text(*trace.origin));
}

std::string record_text(Json json, const StepRecord& record, bool logged) {
  add_record(json, record, logged);
  std::string text = text_of(json);
  add_member(text, "fields", record.fields);
  if (logged && record.fields_rank >= 0 && !record.fields.empty()) {
    add_member(text, "fields_rank", std::to_string(record.fields_rank));
  }
  if (const Trace* trace = record.read_trace()) add_trace(text, *trace);
  return text;
}

}  // namespace

std::string report_json(const StepRecord& record) {
  return record_text({}, record, /*logged=*/false);
}

std::string log_json(const StepRecord& record, const std::string& name) {
  std::string text = record_text({{"version", kLogVersion}}, record, /*logged=*/true);
  if (!name.empty()) add_member(text, "name", text_of(name));
  if (record.sketches) add_member(text, "sketches", text_of(json_of(*record.sketches)));
  return text;
}

std::vector<Field> fields_of(const std::string& text) {
  if (text.empty()) return {};
  const Json object = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  require(object.is_object(), "A step's fields must be a JSON object.");
  std::vector<Field> fields;
  for (const auto& member : object.items()) {
    fields.push_back({member.key(), text_of(member.value())});
  }
  return fields;
}

std::string json_value(double number) { return text_of(number); }

std::string json_value(const std::string& text) { return text_of(text); }

std::string json_object(const std::vector<Field>& fields) {
  std::string text = "{}";
  for (const auto& [name, json, number] : fields) {
    add_member(text, name, number ? text_of(*number.data<double>()) : json);
  }
  return text;
}

}  // namespace gradclip
