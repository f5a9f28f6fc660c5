// The Clipper's engine.
#include "step/engine.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "local_tensors.hpp"
#include "state.hpp"

namespace gradclip::python {

using namespace nb::literals;

void bind_engine(nb::module_& module) {
  bind_state(module);
  nb::class_<GroupSpec>(module, "GroupSpec")
      .def(nb::init<std::string, std::vector<std::string>, Rules, bool>(), "name"_a, "patterns"_a,
           "rules"_a, "exempt"_a);
  nb::class_<Engine>(module, "Engine")
      .def(
          "__init__",
          [](Engine* self, std::vector<GroupSpec> groups, bool per_parameter, int layer_depth,
             std::vector<std::string> layer_patterns, const std::filesystem::path& log,
             std::int64_t max_skips, bool finds_layers) {
            new (self) Engine(std::move(groups), {.per_parameter = per_parameter,
                                                  .layer_depth = layer_depth,
                                                  .layer_patterns = std::move(layer_patterns),
                                                  .log = log,
                                                  .max_skips = max_skips,
                                                  .finds_layers = finds_layers});
          },
          "groups"_a, "per_parameter"_a, "layer_depth"_a, "layer_patterns"_a, "log"_a,
          "max_skips"_a, "finds_layers"_a)
      .def("plan", &Engine::plan, "layout"_a, "parameters"_a, "other_names"_a,
           "without_patterns"_a = false)
      .def("rule_digest", &Engine::rule_digest, "options"_a)
      .def("learned_sum", &Engine::learned_sum)
      .def("only_measures", &Engine::only_measures)
      // Both are true for a user's rule, since only its actions show whether it clips. An adapter
      // passes its framework's limit to each call if `only_skips` is true.
      .def("only_skips", [](const Engine& self) { return self.clipping() != Clipping::kClips; })
      .def("may_clip", [](const Engine& self) { return self.clipping() != Clipping::kOnlySkips; })
      .def("may_learn", &Engine::may_learn)
      .def("needs_rows", &Engine::needs_rows, "group"_a)
      .def(
          "decide",
          [](Engine& self, LocalTensors& tensors, const CallOptions& options) {
            return self.decide(tensors.plan, std::move(tensors.gradients), options);
          },
          "tensors"_a, "options"_a)
      .def(
          "still_holds",
          [](Engine& self, const Decision& decision, LocalTensors& tensors,
             const CallOptions& options) {
            return self.still_holds(decision.report, tensors.plan, std::move(tensors.gradients),
                                    options);
          },
          "decision"_a, "tensors"_a, "options"_a)
      .def("choose_finish", &Engine::choose_finish, "decision"_a, "support"_a)
      .def("end_step", &Engine::end_step)
      .def("poll", &Engine::poll, "logs_open_step"_a)
      .def("flush", &Engine::flush)
      .def("save_state", &Engine::save_state, "plan"_a)
      .def("load_state", &Engine::load_state, "state"_a, "plan"_a, "options"_a)
      .def(
          "warn",
          [](Engine& self, const std::string& topic, const std::string& text) {
            self.tracker.warn(topic, text);
          },
          "topic"_a, "text"_a)
      .def("take_warnings", [](Engine& self) { return self.tracker.take_warnings(); })
      .def("raise_deferred_error", [](Engine& self) { self.tracker.raise_deferred_error(); })
      .def("take_totals", [](Engine& self) {
        const StepCounts counts = self.counts();
        self.tracker.restart_largest_norm(counts.steps);
        return nb::make_tuple(counts.steps, counts.skipped, counts.clipped, counts.largest_norm);
      });
}

}  // namespace gradclip::python
