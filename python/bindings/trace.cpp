// Tracing's judges, and the structs in which their findings reach a report.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "diagnose/culprits.hpp"
#include "diagnose/origin.hpp"

namespace gradclip::python {
namespace {

using namespace nb::literals;

// Lets a struct be pickled as the values of these members, so that ranks can gather it.
template <class Struct, class... Values>
void add_pickling(nb::class_<Struct>& type, Values Struct::*... members) {
  type.def("__getstate__",
           [members...](const Struct& self) { return nb::make_tuple(self.*members...); });
  type.def("__setstate__", [members...](Struct* self, const nb::tuple& state) {
    Struct value;
    std::size_t i = 0;
    ((value.*members = nb::cast<Values>(state[i++])), ...);
    new (self) Struct(std::move(value));
  });
}

void bind_culprits(nb::module_& module) {
  nb::class_<MicroBatchSize>(module, "MicroBatchSize")
      .def(nb::init<double, double>(), "norm"_a, "tokens"_a);
  nb::class_<Culprit> culprit(module, "Culprit");
  culprit.def_ro("rank", &Culprit::rank)
      .def_ro("micro_batch", &Culprit::micro_batch)
      .def_rw("fields", &Culprit::fields);
  add_pickling(culprit, &Culprit::rank, &Culprit::micro_batch, &Culprit::norm, &Culprit::ratio,
               &Culprit::fields);
  nb::class_<CulpritJudge>(module, "CulpritJudge")
      .def(nb::init<>())
      .def("start_step", &CulpritJudge::start_step, "sizes"_a)
      .def("has_suspect", &CulpritJudge::has_suspect)
      .def("first_has_risen", &CulpritJudge::first_has_risen)
      .def("histogram", &CulpritJudge::histogram)
      .def("culprits", &CulpritJudge::culprits, "rank"_a, "histogram"_a, "is_overflow"_a);
  module.def("worst_culprits", &worst_culprits, "culprits"_a);
  nb::class_<NoiseScale>(module, "NoiseScale")
      .def(nb::init<>())
      .def("add", &NoiseScale::add, "count"_a, "sum_of_squares"_a, "square_of_sum"_a)
      .def("value", &NoiseScale::value);
}

void bind_origins(nb::module_& module) {
  using Name = std::optional<std::string>;
  nb::enum_<Origin::Phase>(module, "Phase")
      .value("WEIGHTS", Origin::Phase::kWeights)
      .value("INPUT", Origin::Phase::kInput)
      .value("FORWARD", Origin::Phase::kForward)
      .value("LOSS", Origin::Phase::kLoss)
      .value("BACKWARD", Origin::Phase::kBackward);
  nb::class_<Origin> origin(module, "Origin");
  origin.def(nb::init<Origin::Phase, Name>(), "phase"_a, "module"_a.none())
      .def_ro("phase", &Origin::phase)
      .def_ro("rank", &Origin::rank)
      .def_ro("micro_batch", &Origin::micro_batch)
      .def_rw("fields", &Origin::fields);
  add_pickling(origin, &Origin::phase, &Origin::module, &Origin::parameter, &Origin::rank,
               &Origin::micro_batch, &Origin::fields, &Origin::position);
  nb::class_<NonfiniteWeight> weight(module, "NonfiniteWeight");
  weight.def(nb::init<std::string, Name, int, bool>(), "parameter"_a, "module"_a.none(), "rank"_a,
             "has_unprobed_nan"_a);
  add_pickling(weight, &NonfiniteWeight::parameter, &NonfiniteWeight::module,
               &NonfiniteWeight::rank, &NonfiniteWeight::has_unprobed_nan);
  nb::class_<ModuleCall>(module, "ModuleCall")
      .def(nb::init<std::string, bool, double, double, std::optional<double>, double>(), "module"_a,
           "is_root"_a, "input"_a, "output"_a, "output_gradient"_a.none(), "input_gradient"_a);
  nb::class_<ProbedMicroBatch>(module, "ProbedMicroBatch")
      .def(nb::init<std::vector<ModuleCall>, std::vector<std::string>, bool>(), "calls"_a,
           "nonfinite_gradients"_a, "has_nonfinite_loss"_a);
  module.def("find_origin", &find_origin, "micro_batches"_a, "rank"_a, "is_overflow"_a);
  module.def("earliest_origin", &earliest_origin, "origins"_a, "weights"_a, "has_stages"_a);
}

}  // namespace

void bind_trace(nb::module_& module) {
  bind_culprits(module);
  bind_origins(module);
  nb::class_<Trace>(module, "Trace")
      .def(nb::init<>())
      .def_rw("culprits", &Trace::culprits)
      .def_rw("culprits_unknown", &Trace::culprits_unknown)
      .def_rw("traced_ranks", &Trace::traced_ranks)
      .def_rw("only_batch", &Trace::only_batch)
      .def_rw("noise_scale", &Trace::noise_scale)
      .def_rw("origin", &Trace::origin, nb::for_setter(nb::arg("value").none()));
}

}  // namespace gradclip::python
