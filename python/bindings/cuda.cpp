// What the Python package needs to choose between the CUDA kernels and the portable path.
#include "gradclip/cuda.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "bindings.hpp"

namespace gradclip::python {

void bind_cuda(nb::module_& module) {
  using namespace nb::literals;
  module.def("cuda_architectures", &cuda::architectures);
  module.def("cuda_obstacle", &cuda::obstacle, "device"_a);
  module.def(
      "cuda_self_test",
      [](int device, std::uintptr_t stream, std::uintptr_t memory) {
        return cuda::self_test({device, std::bit_cast<void*>(stream)},
                               std::bit_cast<void*>(memory));
      },
      "device"_a, "stream"_a, "memory"_a, nb::call_guard<nb::gil_scoped_release>());
  module.attr("CUDA_SELF_TEST_BYTES") = cuda::kSelfTestBytes;
}

}  // namespace gradclip::python
