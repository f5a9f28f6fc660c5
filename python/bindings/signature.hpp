// A signature lists all that a plan depends on, so that one loop can compare it. It keeps no
// tensor, module, mesh or process group alive.
#pragma once

#include <cstdint>
#include <vector>

#include "bindings.hpp"

namespace gradclip::python {

class Signature {
 public:
  void number(std::uintptr_t value) { numbers_.push_back(value); }
  // Adds an object's address. A later object may reuse it, so the plan must fit that object too.
  void address(nb::handle object) { number(reinterpret_cast<std::uintptr_t>(object.ptr())); }
  // Adds an immutable value, such as a name or a tuple of placements.
  void value(nb::handle object) { objects_.push_back(nb::borrow(object)); }
  // Adds this very object. No other object matches it, even after it has been freed.
  void identity(nb::handle object);
  // Adds a layout keyword. Containers go by their contents, and tensor keys by their address.
  void argument(nb::handle object);

  [[nodiscard]] bool operator==(const Signature& other) const;

 private:
  std::vector<std::uintptr_t> numbers_;
  std::vector<nb::object> objects_;
};

}  // namespace gradclip::python
