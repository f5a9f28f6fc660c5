// Binds the stateless calls that are behind the four functions.
#include "step/functions.hpp"

#include "local_tensors.hpp"
#include "reduce/fixed_outcome.hpp"
#include "tensor.hpp"

namespace gradclip::python {
namespace {

using namespace nb::literals;

// Returns the norm, as a float or as a tensor on a device; whether it is a float64; and whether
// anything was written.
nb::tuple clip(const LocalTensors& tensors, double order, double max_norm, double eps, bool float64,
               bool error_if_nonfinite) {
  const Executors& reads = tensors.gradients.reads;
  if (tensors.all_portable && reads.size() == 1 && !reads[0]->device()->is_host()) {
    auto& device = static_cast<TorchDevice&>(*reads[0]->device());
    const bool in_python = !device.queue || float64 || tensors.gradients.has_float64;
    device.alone = in_python && !error_if_nonfinite && !tensors.plan->layout.communicates();
  }
  const NormResult result = clip_by_norm(
      *tensors.plan, tensors.gradients,
      {.order = order, .max_norm = max_norm, .eps = eps, .float64 = float64}, error_if_nonfinite);
  const nb::object norm =
      result.on_device ? tensor_of(result.on_device) : nb::float_(result.verdict.norm);
  return nb::make_tuple(norm, result.float64, result.written);
}

// Stores the norm in a CPU tensor directly, because torch may flush a subnormal value to zero.
void fill_norm(nb::handle tensor, double norm, bool float64) {
  if (float64) {
    Exported::array<double>(tensor, kHost, 1)[0] = norm;
  } else {
    Exported::array<float>(tensor, kHost, 1)[0] = to_float32(norm);
  }
}

void scale_by(LocalTensors& tensors, nb::handle factor) {
  Scalar scalar;
  if (is_tensor(factor)) {
    scalar.on_device = tensors.device_for(factor.attr("device"))
                           ->buffer_of(nb::borrow(factor), Buffer::Type::float64);
  } else {
    scalar.value = nb::cast<double>(factor);
  }
  scale_all(*tensors.plan, tensors.gradients, scalar);
}

}  // namespace

void bind_functions(nb::module_& module) {
  module.def("clip_by_norm", &clip, "tensors"_a, "order"_a, "max_norm"_a, "eps"_a, "float64"_a,
             "error_if_nonfinite"_a);
  module.def("agree_on_partials", &agree_on_partials, "plan"_a, "count"_a);
  module.def("fill_norm", &fill_norm, "tensor"_a, "norm"_a, "float64"_a);
  module.def("scale_all", &scale_by, "tensors"_a, "factor"_a);
  module.def(
      "clamp_all",
      [](const LocalTensors& tensors, double limit) {
        clamp_all(*tensors.plan, tensors.gradients, limit);
      },
      "tensors"_a, "limit"_a);
}

}  // namespace gradclip::python
