// gradclip._native. `make format` writes its types to python/gradclip/_native.pyi.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <system_error>

#include "gradclip/cpu.hpp"
#include "reduce/gradients.hpp"
#include "reduce/header.hpp"
#include "tensor.hpp"

namespace {

void translate(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const gradclip::GradientError& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  } catch (const gradclip::RanksError& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, nanobind::make_tuple(error.code().value(), error.what()).ptr());
  }
}

}  // namespace

NB_MODULE(_native, module) {
  using namespace gradclip;
  using namespace nanobind::literals;
  python::load_torch();
  nanobind::set_leak_warnings(false);  // Frameworks keep a Clipper alive until the process ends.
  python::bind_cuda(module);
  python::bind_decide_on_host(module);
  python::bind_floor(module);
  python::bind_overlap(module);
  python::bind_rules(module);
  python::bind_find(module);
  python::bind_plan(module);
  python::bind_local_tensors(module);
  python::bind_fingerprint(module);
  python::bind_functions(module);
  python::bind_identity_set(module);
  python::bind_trace(module);
  python::bind_report(module);
  python::bind_step(module);
  python::bind_engine(module);
  python::bind_backward(module);
  python::bind_statistics(module);
  nanobind::register_exception_translator(&translate);

  module.def("clip_factor", &clip_factor, "norm"_a, "max_norm"_a, "eps"_a);
  module.def("instruction_set", &instruction_set);
  module.def("instruction_sets", &instruction_sets);
  module.def("use_instruction_set", &use_instruction_set, "name"_a);

  module.attr("MESSAGE_WORDS") = message_words(1);
  module.attr("NORM_WORDS") = PartialNorm::kWords;
  module.attr("FIRST_ROUGH_WORD") = message_words(0) + PartialNorm::kRough;
}
