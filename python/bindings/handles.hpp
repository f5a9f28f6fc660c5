// Shortcuts from a Python tensor to the C++ object behind it. With thousands of small gradients,
// cache misses and Python calls would otherwise cost more than the arithmetic.
#pragma once

#include <cstdint>
#include <span>

#include "bindings.hpp"

namespace gradclip::python {

// Finds the shortcuts, and tries them on one tensor. Called once, on import.
void load_handles(nb::handle torch);

// Of a plain tensor with a storage: its offset in elements, and the storage's size in bytes.
struct Storage {
  std::int64_t offset = -1;
  std::int64_t bytes = -1;
};
Storage storage_of(nb::handle tensor);

// Asks the cache for what a loop over `objects`, now at `index`, will soon read.
void prefetch_ahead(std::span<PyObject* const> objects, std::size_t index);

}  // namespace gradclip::python
