#include "history/json.hpp"

#include <nlohmann/json.hpp>

#include "core/require.hpp"

namespace gradclip {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kLogVersion = 1;
constexpr std::size_t kMostLoggedNames = 20;  // After a NaN loss every parameter is non-finite.

// The library writes a number that is not finite as null.
std::string text_of(const Json& json) {
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

Json object_of(const NamedNumbers& numbers) {
  Json::object_t object;
  // The names differ, so the search that an insertion makes is spared.
  object.reserve(numbers.size());
  for (const auto& [name, number] : numbers) object.emplace_back(name, number);
  return object;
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
  if (logged && !names.empty()) {
    json["nonfinite_count"] = names.size();
    json["parameter_count"] = record.parameter_count;
    json["last_nonfinite"] = names.back();
  }
  for (std::size_t g = 0; record.groups.size() > 1 && g < record.groups.size(); ++g) {
    add_group(json["groups"][record.groups[g].name], record.groups[g]);
  }
  if (record.per_parameter || (logged && !record.largest.empty())) {
    json["largest"] = object_of(record.largest);
  }
  if (record.per_parameter && !logged) json["norms"] = object_of(record.norms);
  if (!record.layers.empty()) json["layers"] = object_of(record.layers);
  // Recent norms are no part of the saved state, so an ordinary report does not depend on them.
  if (!record.grew.empty() && (logged || record.skipped())) json["grew"] = object_of(record.grew);
  if (!record.fields.empty()) json["fields"] = Json::parse(record.fields);
  if (!record.replica_mismatches.empty()) {
    json["replica_mismatches"] = Json::parse(record.replica_mismatches);
  }
}

}  // namespace

std::string report_json(const StepRecord& record) {
  Json json;
  add_record(json, record, false);
  return text_of(json);
}

std::string log_json(const StepRecord& record, const std::string& name) {
  Json json;
  json["version"] = kLogVersion;
  add_record(json, record, true);
  if (!name.empty()) json["name"] = name;
  return text_of(json);
}

std::string merged_objects(const std::string& first, const std::string& second) {
  Json merged = Json::object();
  for (const std::string* text : {&first, &second}) {
    if (text->empty()) continue;
    const Json object = Json::parse(*text, nullptr, false);
    require(object.is_object(), "a step's fields must be a JSON object");
    merged.update(object);
  }
  return merged.empty() ? "" : text_of(merged);
}

std::string json_object(const NamedNumbers& numbers) { return text_of(object_of(numbers)); }

bool is_json(std::string_view text) { return Json::accept(text); }

}  // namespace gradclip
