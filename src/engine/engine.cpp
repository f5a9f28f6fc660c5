#include "engine/engine.hpp"

#include <set>

#include "core/names.hpp"
#include "core/require.hpp"
#include "gradclip/rules.hpp"
#include "history/json.hpp"
#include "plan/patterns.hpp"

namespace gradclip {

Engine::Engine(std::vector<GroupSpec> groups, EngineOptions options)
    : tracker(options.log, options.name, options.max_skips),
      specs_(std::move(groups)),
      options_(std::move(options)) {
  require(options_.max_skips >= 0, "max_skips must not be negative");
  require(options_.layer_depth >= 0, "the depth of layers must not be negative");
  std::set<std::string> names{""};
  for (GroupSpec& spec : specs_) {
    require(names.insert(spec.name).second,
            "groups need different names, and 'main' and '' are taken");
    require(!spec.exempt || spec.rules.empty(), "an exempt group cannot have a rule");
    require(std::ranges::count(spec.rules, nullptr) == 0, "a rule is null");
    if (spec.exempt) continue;
    if (spec.rules.empty()) spec.rules.push_back(std::make_shared<Norm>(kInfinity));
    ruled_.push_back({spec.name, spec.rules});
    for (const auto& rule : spec.rules) fresh_.push_back(rule->learned());
  }
}

Engine::~Engine() {
  try {
    if (tracker.has_log()) tracker.settle(true);  // The last steps may still be on a device.
  } catch (const std::exception&) {               // The device has gone, and those lines with it.
  }
}

std::shared_ptr<const Plan> Engine::plan(Layout layout, std::vector<ParameterInfo> parameters,
                                         const std::vector<std::string>& other_names) const {
  std::vector<std::string> names(specs_.size() > 1 ? parameters.size() : 0);
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = parameters[i].name;
  if (specs_.size() > 1) names.insert(names.end(), other_names.begin(), other_names.end());
  const NameIndex index(std::move(names));
  std::vector<int> places;  // Of each spec, in the plan.
  for (int g = 0, ruled = 0; g < std::ssize(specs_); ++g) {
    places.push_back(specs_[g].exempt ? static_cast<int>(ruled_.size()) : ruled++);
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
  Layers layers = layers_of(parameters, options_.layer_depth, options_.layer_patterns);
  const bool has_layers = options_.layer_depth > 0 || layers.by_pattern;
  return std::make_shared<Plan>(std::move(layout), std::move(parameters), ruled_.size() + 1,
                                wants_tensor_norms(ruled_, options_.per_parameter, has_layers),
                                std::move(layers));
}

bool Engine::needs_rows(int group) const {
  const auto needs_them = [](const auto& rule) { return rule->needs().row_norms; };
  return group < std::ssize(ruled_) && std::ranges::any_of(ruled_[group].rules, needs_them);
}

PendingWrites Engine::prepare(std::shared_ptr<const Plan> plan, Gradients gradients,
                              const StepInput& input) {
  std::vector<RuledGroup> replaced;
  if (!input.rules.empty()) {
    for (const auto& rule : input.rules) {
      require(!rule->needs().tensor_norms && !rule->needs().row_norms,
              "a rule for one call cannot need per-tensor or row norms; give it to the Clipper");
    }
    replaced = ruled_;
    replaced[0].rules = input.rules;
  }
  if (!input.same_step) close();
  const bool again = is_open();
  if (open_.undo.empty()) open_.visitors.clear();
  open_.visitors.insert(open_.visitors.end(), input.rules.begin(), input.rules.end());
  StepRequest request{.groups = replaced.empty() ? ruled_ : replaced,
                      .step = tracker.steps + (again ? 0 : 1),
                      .loss_scale = input.loss_scale,
                      .under_scaler = input.under_scaler,
                      .on_host = input.on_host || input.error_if_nonfinite,
                      .per_parameter = options_.per_parameter,
                      .has_layers = options_.layer_depth > 0 || !options_.layer_patterns.empty(),
                      .logged = tracker.has_log(),
                      .recent = recent_,
                      .earlier = open_.report,
                      .changed = again && input.changed,
                      .undo = &open_.undo};
  const std::int64_t rules = rule_digest(request.groups);
  request.new_rule = again && rules != open_.rules;
  PendingWrites pending = decide_step(std::move(plan), std::move(gradients), request);

  if (input.error_if_nonfinite && pending.report->record.overflowed()) {
    throw std::runtime_error("nothing was clipped or stepped: " +
                             describe_skip(pending.report->record));
  }
  if (pending.is_repeat && input.fields.empty() && input.device_fields.empty()) return pending;
  add_fields(input, *pending.report);
  pending.report->send();
  // A graph's replays are not counted, and while it is captured no event may be asked about.
  if (pending.on_device.skip && pending.on_device.skip.device->is_capturing()) return pending;
  open_.report = pending.report;
  open_.rules = rules;
  tracker.add(pending.report, again, input.writes_log);
  return pending;
}

void Engine::add_fields(const StepInput& input, ReportSource& report) const {
  StepRecord& record = report.record;
  const StepRecord& earlier = is_open() ? open_.report->record : record;
  if (!earlier.fields.empty() || !input.fields.empty()) {
    record.fields = merged_objects(earlier.fields, input.fields);
  }
  record.replica_mismatches =
      input.replica_mismatches.empty() ? earlier.replica_mismatches : input.replica_mismatches;
  for (const auto& [name, buffer] : input.device_fields) {
    report.when_read([name = name, number = report.keep(buffer)](StepRecord& read) {
      read.fields = merged_objects(read.fields, json_object({{name, *number->data<double>()}}));
    });
  }
}

}  // namespace gradclip
