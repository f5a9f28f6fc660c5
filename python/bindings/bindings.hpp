#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/typing.h>

namespace gradclip::python {

namespace nb = nanobind;

void bind_backward(nb::module_& module);
void bind_cuda(nb::module_& module);
void bind_decide_on_host(nb::module_& module);
void bind_floor(nb::module_& module);
void bind_overlap(nb::module_& module);
void bind_rules(nb::module_& module);
void bind_report(nb::module_& module);
void bind_trace(nb::module_& module);
void bind_statistics(nb::module_& module);
void bind_step(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_find(nb::module_& module);
void bind_fingerprint(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_identity_set(nb::module_& module);
void bind_local_tensors(nb::module_& module);
void bind_plan(nb::module_& module);

}  // namespace gradclip::python
