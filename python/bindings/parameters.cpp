// From parameters to their gradients: a loop too slow in Python for thousands of small tensors.
#include <bit>
#include <string>
#include <vector>

#include "handles.hpp"
#include "tensor.hpp"

namespace gradclip::python {
namespace {

// A set of objects by identity, in open addressing.
class Seen {
 public:
  explicit Seen(std::size_t most) : slots_(std::bit_ceil(2 * most + 2)) {}

  bool add(PyObject* object) {
    std::size_t slot = reinterpret_cast<std::uintptr_t>(object) * 0x9e3779b97f4a7c15 >> 32;
    for (;; ++slot) {
      PyObject*& entry = slots_[slot & (slots_.size() - 1)];
      if (entry == object) return false;
      if (entry != nullptr) continue;
      entry = object;
      return true;
    }
  }

 private:
  std::vector<PyObject*> slots_;
};

[[noreturn]] void not_a_tensor(const std::string& what, std::size_t position, nb::handle object) {
  const std::string message = "expected tensors, but " + what + std::to_string(position) +
                              " is of type " + Py_TYPE(object.ptr())->tp_name;
  throw nb::type_error(message.c_str());
}

nb::tuple gradients(const nb::list& list, nb::handle attribute) {
  const auto held =
      nb::steal<nb::tuple>(PyList_AsTuple(list.ptr()));  // A getter may change the list.
  const std::span<PyObject* const> parameters(PySequence_Fast_ITEMS(held.ptr()), held.size());
  nb::list unique;
  nb::list found;
  bool plain = true;
  Seen seen(parameters.size());
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    prefetch_ahead(parameters, i);
    const nb::handle parameter = parameters[i];
    if (!is_tensor(parameter)) not_a_tensor("item ", i, parameter);
    if (!seen.add(parameter.ptr())) continue;
    const nb::object gradient =
        attribute.is_none() ? nb::borrow(parameter) : nb::getattr(parameter, attribute, nb::none());
    if (!gradient.is_none() && !is_tensor(gradient)) {
      not_a_tensor("the gradient of item ", i, gradient);
    }
    plain = plain && is_plain(parameter) && (gradient.is_none() || is_plain(gradient));
    unique.append(parameter);
    found.append(gradient);
  }
  return nb::make_tuple(unique, found, plain);
}

}  // namespace

void bind_parameters(nb::module_& module) {
  module.def("gradients", &gradients, nb::arg("parameters"), nb::arg("attribute").none());
}

}  // namespace gradclip::python
