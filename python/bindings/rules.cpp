// The core's adaptive rules.
#include "gradclip/rules.hpp"

#include <nanobind/stl/vector.h>

#include "tensor.hpp"

namespace gradclip::python {

void bind_rules(nb::module_& module) {
  using namespace nb::literals;
  using Doubles = std::vector<double>;
  nb::class_<RuleState>(module, "RuleState")
      .def("state", &RuleState::state)
      .def(
          "load", [](RuleState& self, const Doubles& state) { self.load(state); }, "state"_a);
  nb::class_<ZClip, RuleState>(module, "ZClip")
      .def(
          "__init__",
          [](ZClip* self, double alpha, double z_threshold, std::int64_t warmup_steps,
             double max_norm, double eps) {
            new (self) ZClip({alpha, z_threshold, warmup_steps, max_norm, eps});
          },
          "alpha"_a, "z_threshold"_a, "warmup_steps"_a, "max_norm"_a, "eps"_a)
      .def("limit", &ZClip::limit, "norm"_a);
  nb::class_<AutoClip, RuleState>(module, "AutoClip")
      .def(nb::init<double, std::int64_t>(), "percentile"_a, "history"_a)
      .def("limit", &AutoClip::limit, "norm"_a);
  nb::class_<AdaGC, RuleState>(module, "AdaGC")
      .def(
          "__init__",
          [](AdaGC* self, std::size_t tensors, double relative_limit, double beta,
             std::int64_t warmup_steps, double warmup_norm) {
            new (self) AdaGC(tensors, {relative_limit, beta, warmup_steps, warmup_norm});
          },
          "tensors"_a, "relative_limit"_a, "beta"_a, "warmup_steps"_a, "warmup_norm"_a)
      .def(
          "factors",
          [](AdaGC& self, const Doubles& norms, double total) {
            return self.factors(norms, total);
          },
          "norms"_a, "total"_a);
  nb::class_<AGC>(module, "AGC")
      .def(nb::init<double, double>(), "ratio"_a, "eps"_a)
      .def(
          "factors",
          [](const AGC& self, nb::handle weights, nb::handle gradients, nb::handle out) {
            self.factors(Exported::array<double>(weights, kHost),
                         Exported::array<double>(gradients, kHost),
                         Exported::array<double>(out, kHost));
          },
          "weight_squares"_a, "gradient_squares"_a, "out"_a);
}

}  // namespace gradclip::python
