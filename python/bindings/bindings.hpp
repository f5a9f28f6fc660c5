#pragma once

#include <nanobind/nanobind.h>

namespace gradclip::python {

namespace nb = nanobind;

void bind_floor(nb::module_& module);
void bind_overlap(nb::module_& module);
void bind_parameters(nb::module_& module);
void bind_rules(nb::module_& module);
void bind_views(nb::module_& module);

}  // namespace gradclip::python
