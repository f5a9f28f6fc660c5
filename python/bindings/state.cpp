// The structs of a Clipper's saved state. gradclip/_clip/state.py converts them to and from dicts.
#include "state/state.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "state.hpp"

namespace gradclip::python {

void bind_state(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<SavedRule>(module, "SavedRule")
      .def(nb::init<>())
      .def_rw("settings", &SavedRule::settings)
      // With def_rw, GCC 12 wrongly warns that nanobind's optional vector is uninitialized.
      .def_prop_rw(
          "values", [](const SavedRule& self) { return self.values; },
          [](SavedRule& self, std::vector<double> values) { self.values = std::move(values); })
      .def_rw("steps", &SavedRule::steps)
      .def_rw("averages", &SavedRule::averages)
      .def_rw("extras", &SavedRule::extras);
  nb::class_<SavedStage>(module, "SavedStage")
      .def(nb::init<>())
      .def_rw("learned", &SavedStage::learned)
      .def_rw("parameters", &SavedStage::parameters);
  nb::class_<SavedState, SavedStage>(module, "SavedState")
      .def(nb::init<>())
      .def_rw("steps", &SavedState::steps)
      .def_rw("skips_in_a_row", &SavedState::skips_in_a_row)
      .def_rw("rules", &SavedState::rules)
      .def_rw("staged", &SavedState::staged)
      .def_rw("by_stage", &SavedState::by_stage);
  nb::class_<LoadOptions>(module, "LoadOptions")
      .def(nb::init<>())
      .def_rw("strict", &LoadOptions::strict)
      .def_rw("model_was_checked", &LoadOptions::model_was_checked)
      .def_rw("may_follow_fixed_rule", &LoadOptions::may_follow_fixed_rule)
      .def_rw("has_python_state", &LoadOptions::has_python_state)
      .def_rw("unnamed_parameters", &LoadOptions::unnamed_parameters)
      .def_rw("stage", &LoadOptions::stage);
  module.attr("STATE_VERSION") = kStateVersion;
  module.def("check_state_version", &check_state_version, "version"_a);
}

}  // namespace gradclip::python
