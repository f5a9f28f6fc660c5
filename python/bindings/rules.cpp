// The built-in rules, and rules that are written in Python.
#include "gradclip/rules.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "bindings.hpp"
#include "gradclip/clipper.hpp"

namespace gradclip::python {
namespace {

using namespace nb::literals;
using Doubles = std::vector<double>;

// A rule that calls gradclip._rules.running.RunningRule. It holds that object weakly, because a
// user's rule may refer to its Clipper, and the garbage collector cannot see through this class.
class PythonRule : public Rule {
 public:
  // If the user's class derives from a built-in rule, `built_in` holds that rule's state.
  // Otherwise it is null.
  PythonRule(nb::handle rule, std::string name, Needs needs, std::shared_ptr<Rule> built_in)
      : rule_(rule), name_(std::move(name)), needs_(needs), built_in_(std::move(built_in)) {}

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] Needs needs() const override { return needs_; }
  [[nodiscard]] Clipping clipping() const override {
    if (built_in_ && built_in_->clipping() == Clipping::kClips) return Clipping::kClips;
    return Clipping::kUnknown;
  }

  Action decide(const Measurements& measured) override {
    const auto list = [](auto values) {
      return nb::cast(std::vector(values.begin(), values.end()));
    };
    nb::object names = nb::list();
    if (needs_.tensor_norms) names = list(measured.names);
    return nb::cast<Action>(
        rule_().attr("decide")(measured.norm, names, list(measured.tensor_norms),
                               list(measured.row_norms), list(measured.weight_row_norms)));
  }

  [[nodiscard]] std::vector<Setting> settings() const override {
    if (!built_in_) return {};
    return built_in_->settings();
  }
  [[nodiscard]] Learned learned() const override {
    if (!built_in_) return {};
    return built_in_->learned();
  }
  void restore(const Learned& learned) override {
    if (built_in_) built_in_->restore(learned);
  }
  std::function<void()> checkpoint() override {
    return [this, inherited = Rule::checkpoint(), own = rule_().attr("save")()] {
      inherited();
      if (const nb::object rule = rule_(); !rule.is_none()) rule.attr("load")(own);
    };
  }

 private:
  nb::weakref rule_;
  std::string name_;
  Needs needs_;
  std::shared_ptr<Rule> built_in_;
};

// Runs rules over recorded norms. Returns each step's limit, and whether the step is skipped.
std::vector<std::pair<double, bool>> replay(const Rules& rules, const Doubles& norms) {
  for (const auto& rule : rules) {
    const std::optional<Action> fixed = rule->fixed_action();
    if (rule->needs().tensor_norms || rule->needs().row_norms ||
        (fixed && fixed->clamp != kInfinity)) {
      throw std::invalid_argument(
          rule->name() + " needs more than the global norm, which is all that a log holds.");
    }
  }
  Clipper clipper(rules, {.max_skips = 0, .warn = [](const std::string& /*warning*/) {}});
  double gradient = 0;  // The norm of a single element is that element.
  const std::vector<Parameter> parameters{{"gradient", view(std::span(&gradient, 1))}};
  std::vector<std::pair<double, bool>> steps;
  for (const double norm : norms) {
    gradient = norm;
    const Report report = clipper.clip(parameters);
    steps.emplace_back(report.stats().groups[0].limit, report.stats().skipped());
  }
  return steps;
}

}  // namespace

void bind_rules(nb::module_& module) {
  nb::class_<Needs>(module, "Needs")
      .def(nb::init<double, bool, bool>(), "order"_a, "tensor_norms"_a, "row_norms"_a);
  nb::class_<Action>(module, "Action")
      .def(nb::init<bool, Doubles, double, double, double, std::string>(), "skip"_a, "factors"_a,
           "limit"_a, "eps"_a, "clamp"_a, "warning"_a)
      .def_ro("skip", &Action::skip)
      .def_ro("factors", &Action::factors)
      .def_ro("limit", &Action::limit)
      .def_ro("clamp", &Action::clamp)
      .def_ro("warning", &Action::warning);
  nb::class_<Rule>(module, "Rule")
      .def(
          "decide",
          [](Rule& self, double norm, const std::vector<std::string>& names,
             const Doubles& tensor_norms, const Doubles& row_norms,
             const Doubles& weight_row_norms) {
            return self.decide({norm, names, tensor_norms, row_norms, weight_row_norms});
          },
          "norm"_a, "names"_a, "tensor_norms"_a, "row_norms"_a, "weight_row_norms"_a);
  nb::class_<PythonRule, Rule>(module, "PythonRule")
      .def(nb::init<nb::handle, std::string, Needs, std::shared_ptr<Rule>>(), "rule"_a, "name"_a,
           "needs"_a, "built_in"_a.none());

  module.def("replay", &replay, "rules"_a, "norms"_a);
  module.def("make_rule", &make_rule, "name"_a, "settings"_a);
}

}  // namespace gradclip::python
