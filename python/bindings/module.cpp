// gradclip._native. Its types are declared in python/gradclip/_native.pyi.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "gradclip/cpu.hpp"
#include "gradclip/cuda.hpp"
#include "tensor.hpp"

NB_MODULE(_native, module) {
  using namespace gradclip;
  using namespace nanobind::literals;
  python::load_torch();
  nanobind::set_leak_warnings(false);  // Frameworks keep a Clipper alive until the process ends.
  python::bind_floor(module);
  python::bind_overlap(module);
  python::bind_parameters(module);
  python::bind_rules(module);
  python::bind_views(module);

  module.def("clip_factor", &clip_factor, "norm"_a, "max_norm"_a, "eps"_a);
  module.def("instruction_set", &instruction_set);
  module.def("instruction_sets", &instruction_sets);
  module.def("use_instruction_set", &use_instruction_set, "name"_a);
  module.def("cuda_architectures", &cuda::architectures);
  module.def("cuda_obstacle", &cuda::obstacle, "device"_a);

  module.attr("WORDS") = PartialNorm::kWords;
  module.attr("NAN_WORD") = int{PartialNorm::kNan};
  module.attr("INF_WORD") = int{PartialNorm::kInf};
  module.attr("REFUSED_WORD") = int{PartialNorm::kRefused};
  module.attr("ROUGH_WORD") = int{PartialNorm::kRough};
  module.attr("KEY_WORD") = int{PartialNorm::kKey};
  module.attr("FIRST_LIMB") = int{PartialNorm::kLimbs};
  module.attr("UNIT_LIMB") = PartialNorm::kUnitLimb;
  module.attr("SLOT_WORDS") = cuda::kSlotWords;
}
