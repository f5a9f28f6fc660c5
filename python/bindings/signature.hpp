// All that a plan depends on, as a list that one loop compares. It keeps no tensor, module, mesh or
// process group alive.
#pragma once

#include <cstdint>
#include <vector>

#include "bindings.hpp"

namespace gradclip::python {

class Signature {
 public:
  void number(std::uintptr_t value) { numbers_.push_back(value); }
  // Of an object whose place may be taken by a later one without changing the plan.
  void address(nb::handle object) { number(reinterpret_cast<std::uintptr_t>(object.ptr())); }
  // Of an immutable value, such as a name or a tuple of placements.
  void value(nb::handle object) { objects_.push_back(nb::borrow(object)); }
  // Of this very object, for as long as it lives.
  void identity(nb::handle object);
  // Of the caller's layout keywords: containers by their contents, their keys by address.
  void argument(nb::handle object);

  [[nodiscard]] bool operator==(const Signature& other) const;

 private:
  std::vector<std::uintptr_t> numbers_;
  std::vector<nb::object> objects_;
};

}  // namespace gradclip::python
