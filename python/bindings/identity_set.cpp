// Lets Python compare lists of thousands of parameters without a loop of its own.
#include "identity_set.hpp"

namespace gradclip::python {
namespace {

void add_all(IdentitySet& self, const nb::list& items) {
  self.reserve(self.size() + items.size());
  for (const nb::handle item : items) self.add(item.ptr());
}

bool has_any(IdentitySet& self, const nb::list& items) {
  for (const nb::handle item : items) {
    if (self.contains(item.ptr())) return true;
  }
  return false;
}

nb::list missing(IdentitySet& self, const nb::list& items) {
  nb::list result;
  for (const nb::handle item : items) {
    if (!self.contains(item.ptr())) result.append(item);
  }
  return result;
}

}  // namespace

void bind_identity_set(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<IdentitySet>(module, "IdentitySet", "A set of objects by id. It keeps none alive.")
      .def(nb::init<>())
      .def(
          "__init__",
          [](IdentitySet* self, const nb::list& items) { add_all(*new (self) IdentitySet, items); },
          "items"_a)
      .def("__len__", &IdentitySet::size)
      .def(
          "__contains__",
          [](IdentitySet& self, nb::handle item) { return self.contains(item.ptr()); }, "item"_a)
      .def("add_all", &add_all, "items"_a)
      .def("has_any", &has_any, "items"_a)
      .def("missing", &missing, "items"_a, "Returns those of the items that are not in the set.");
}

}  // namespace gradclip::python
