#include "signature.hpp"

#include <algorithm>

#include "tensor.hpp"

namespace gradclip::python {

// Python hands out the same weak reference for as long as it and its object live.
void Signature::identity(nb::handle object) {
  const nb::object weak = nb::steal(PyWeakref_NewRef(object.ptr(), nullptr));
  if (!weak.is_valid()) {  // Numbers, text and None have no weak references.
    PyErr_Clear();
    return value(object);
  }
  address(weak);
  value(weak);
}

void Signature::argument(nb::handle object) {
  nb::handle previous;
  const auto element = [&](nb::handle item) {  // Mappings usually repeat one group.
    number(item.is(previous) ? 1 : 0);
    if (!item.is(previous)) argument(item);
    previous = item;
  };
  if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())) {
    number(4 * nb::len(object));
    for (const nb::handle item : object) element(item);
  } else if (PyDict_Check(object.ptr())) {
    number(4 * nb::len(object) + 1);
    for (const auto [key, item] : nb::borrow<nb::dict>(object)) {
      if (is_tensor(key)) {
        address(key);
      } else {
        identity(key);
      }
      element(item);
    }
  } else if (object.is_none() || PyLong_Check(object.ptr()) || PyUnicode_Check(object.ptr())) {
    number(2);
    value(object);
  } else {
    number(3);
    identity(object);
  }
}

bool Signature::operator==(const Signature& other) const {
  return numbers_ == other.numbers_ &&
         std::ranges::equal(objects_, other.objects_,
                            [](nb::handle a, nb::handle b) { return a.is(b) || a.equal(b); });
}

}  // namespace gradclip::python
