// A set of Python objects by identity. It keeps no object alive, and never reads an object.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "bindings.hpp"

namespace gradclip::python {

// It uses open addressing, so adding an object does not allocate.
class IdentitySet {
 public:
  IdentitySet() : IdentitySet(0) {}
  explicit IdentitySet(std::size_t expected) : slots_(std::bit_ceil(2 * expected + 16)) {}

  // Returns false if the object was in the set already.
  bool add(PyObject* object) {
    if (2 * count_ >= slots_.size()) reserve(2 * count_);
    PyObject*& slot = slot_of(object);
    if (slot != nullptr) return false;
    slot = object;
    ++count_;
    return true;
  }
  bool contains(PyObject* object) { return slot_of(object) != nullptr; }
  [[nodiscard]] std::size_t size() const { return count_; }
  // Makes room for this many objects in all.
  void reserve(std::size_t expected) {
    if (2 * expected < slots_.size()) return;
    IdentitySet larger(expected);
    for (PyObject* object : slots_) {
      if (object != nullptr) larger.add(object);
    }
    *this = std::move(larger);
  }

 private:
  PyObject*& slot_of(PyObject* object) {
    for (std::size_t slot = reinterpret_cast<std::uintptr_t>(object) * 0x9e3779b97f4a7c15 >> 32;;
         ++slot) {
      PyObject*& entry = slots_[slot & (slots_.size() - 1)];
      if (entry == object || entry == nullptr) return entry;
    }
  }

  std::vector<PyObject*> slots_;
  std::size_t count_ = 0;
};

}  // namespace gradclip::python
