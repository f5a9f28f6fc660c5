// Binds the clip that works during the backward pass.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backward/backward_clip.hpp"
#include "local_tensors.hpp"

namespace gradclip::python {

void bind_backward(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<SavedShares>(module, "SavedShares")
      .def(nb::init<std::int64_t, bool, std::vector<double>>(), "steps"_a, "was_calm"_a, "shares"_a)
      .def_ro("steps", &SavedShares::steps)
      .def_ro("was_calm", &SavedShares::was_calm)
      .def_ro("shares", &SavedShares::shares);

  using FinishedStep = BackwardClip::FinishedStep;
  nb::class_<FinishedStep>(module, "FinishedStep")
      .def_ro("report", &FinishedStep::report)
      .def_ro("float64", &FinishedStep::float64)
      .def_prop_ro("norm", [](const FinishedStep& self) {
        return nb::borrow<nb::any>(tensor_of(self.norm));
      });

  nb::class_<BackwardClip>(module, "BackwardClip")
      .def(nb::init<std::shared_ptr<const Plan>, const std::vector<double>&, double, bool>(),
           "plan"_a, "sizes"_a, "max_norm"_a, "per_parameter"_a)
      .def_prop_ro("names", [](const BackwardClip& self) { return self.plan().groups[0].names; })
      .def(
          "move_to",
          [](BackwardClip& self, nb::handle torch_device) {
            const auto device =
                std::make_shared<TorchDevice>(nb::borrow(torch_device), /*kernels=*/true);
            self.move_to(device, device->queue);
          },
          "device"_a)
      .def(
          "clip",
          [](BackwardClip& self, std::int64_t tensor, const LocalTensors& tensors, double epsilon,
             double smallest_subnormal, std::int64_t elements) {
            return self.clip(tensor, *tensors.plan, tensors.gradients,
                             {epsilon, smallest_subnormal, elements});
          },
          "tensor"_a, "tensors"_a, "epsilon"_a, "smallest_subnormal"_a, "elements"_a)
      .def(
          "finish_step",
          [](BackwardClip& self, Engine& engine, const CallOptions& options, bool is_interrupted) {
            return self.finish_step(engine.tracker, options, is_interrupted);
          },
          "engine"_a, "options"_a, "is_interrupted"_a)
      .def("save", &BackwardClip::save)
      .def("load", &BackwardClip::load, "saved"_a);
}

}  // namespace gradclip::python
