#pragma once

#include "bindings.hpp"

namespace gradclip::python {

void bind_state(nb::module_& module);

}  // namespace gradclip::python
