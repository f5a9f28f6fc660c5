// Find: from modules to parameters to this rank's gradients. These loops run on every call, and are
// too slow in Python for thousands of small tensors.
#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "signature.hpp"
#include "tensor.hpp"

namespace gradclip::python {
namespace {

using namespace nb::literals;

// A set of objects by identity, in open addressing.
class Seen {
 public:
  Seen() : Seen(0) {}
  explicit Seen(std::size_t expected) : slots_(std::bit_ceil(2 * expected + 16)) {}

  bool add(PyObject* object) {
    if (2 * count_ >= slots_.size()) grow();
    PyObject*& slot = slot_of(object);
    if (slot != nullptr) return false;
    slot = object;
    ++count_;
    return true;
  }
  bool contains(PyObject* object) { return slot_of(object) != nullptr; }

 private:
  PyObject*& slot_of(PyObject* object) {
    for (std::size_t slot = reinterpret_cast<std::uintptr_t>(object) * 0x9e3779b97f4a7c15 >> 32;;
         ++slot) {
      PyObject*& entry = slots_[slot & (slots_.size() - 1)];
      if (entry == object || entry == nullptr) return entry;
    }
  }
  void grow() {
    Seen larger(2 * slots_.size());
    for (PyObject* object : slots_) {
      if (object != nullptr) larger.add(object);
    }
    *this = std::move(larger);
  }

  std::vector<PyObject*> slots_;
  std::size_t count_ = 0;
};

// Never released: the module is never unloaded.
struct Names {
  nb::handle modules, parameters, fsdp1, fsdp2, local, spec, mesh, placements, main_grad;
} names;

std::vector<PyObject*> items_of(const nb::list& list) {
  std::vector<PyObject*> items;
  items.reserve(list.size());
  for (const nb::handle item : list) items.push_back(item.ptr());
  return items;
}

std::string type_name_of(nb::handle object) {
  return nb::cast<std::string>(object.type().attr("__name__"));
}

// A scripted module keeps its members in wrappers that only resemble a dict.
nb::dict dict_of(const nb::object& members) {
  if (PyDict_CheckExact(members.ptr())) return nb::borrow<nb::dict>(members);
  return nb::borrow<nb::dict>(
      nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(members.attr("items")()));
}

bool is_instance(nb::handle object, nb::handle type) {
  return !type.is_none() &&
         PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

struct Found {
  nb::list parameters;
  nb::list grads;
  nb::list locals;    // The same, with what a DTensor wraps in its place.
  nb::list wrappers;  // FSDP's modules.
  nb::object error = nb::none();
  std::size_t in_model = 0;  // The other parameters, which come last, only an optimizer has.
  bool plain = true;         // There is no subclass of Tensor among them.
  bool any_gradient = false;
  bool in_main_grad = false;  // A parameter has no gradient where it was looked for, but one there.
  Signature signature;
  Seen types;  // Of the modules so far.
  Seen fsdp2_types;

  void refuse(const std::string& what, std::size_t position, nb::handle object) {
    if (!error.is_none()) return;
    const std::string message = "expected tensors, but " + what + std::to_string(position) +
                                " is of type " + type_name_of(object);
    error = nb::handle(PyExc_TypeError)(message.c_str());
  }

  // A missing attribute is slow to look for, so each type is asked once.
  bool is_fsdp2(nb::handle type) {
    if (types.add(type.ptr()) && nb::hasattr(type, names.fsdp2)) fsdp2_types.add(type.ptr());
    return fsdp2_types.contains(type.ptr());
  }

  // In torch's order. With `named`, the signature covers the tree's shape and names.
  void walk(nb::handle module, Seen& modules, bool named) {
    const bool fresh = modules.add(module.ptr());
    if (named) signature.address(module);
    if (!fresh) return;
    const auto own = dict_of(nb::getattr(module, names.parameters));
    const auto children = dict_of(nb::getattr(module, names.modules));
    if (named) {
      signature.address(module.type());
      signature.number(own.size() << 32 | children.size());
    }
    if (children.contains(names.fsdp1) || is_fsdp2(module.type())) wrappers.append(module);
    for (const auto [name, parameter] : own) {
      if (!parameter.is_none()) parameters.append(parameter);
      if (!named) continue;
      signature.value(name);
      signature.address(parameter);
    }
    for (const auto [name, child] : children) {
      if (named) signature.value(name);
      if (!child.is_none())
        walk(child, modules, named);
      else if (named)
        signature.number(0);
    }
  }

  // Leaves each tensor once. `only` and `of_optimizers` are lists of lists; see Clipper.prepare.
  void choose(nb::handle only, nb::handle of_optimizers) {
    const auto for_each = [](nb::handle lists, auto body) {
      for (const nb::handle list : lists.is_none() ? nb::tuple() : nb::tuple(lists)) {
        for (const nb::handle item : list) body(item);
      }
    };
    const std::vector<PyObject*> items = items_of(parameters);
    // Mostly both are the model's own parameters, in its order.
    const auto is_all = [&](nb::handle lists) {
      if (lists.is_none()) return true;
      const nb::object first = nb::len(lists) == 1 ? nb::object(lists[0]) : nb::none();
      return PyList_Check(first.ptr()) &&
             std::ranges::equal(items, items_of(nb::borrow<nb::list>(first)));
    };
    if (is_all(only)) only = nb::none();
    if (only.is_none() && is_all(of_optimizers)) of_optimizers = nb::none();

    Seen wanted;
    for_each(only, [&](nb::handle item) { wanted.add(item.ptr()); });
    Seen seen(items.size());
    nb::list chosen;
    const auto take = [&](nb::handle item, std::size_t position) {
      if (!is_tensor(item)) return refuse("item ", position, item);
      if (seen.add(item.ptr())) chosen.append(item);
    };
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (i + 8 < items.size()) __builtin_prefetch(items[i + 8]);
      if (only.is_none() || wanted.contains(items[i])) take(items[i], i);
    }
    std::size_t position = 0;
    for_each(only, [&](nb::handle item) { take(item, position++); });
    in_model = chosen.size();
    for_each(of_optimizers, [&](nb::handle item) { take(item, position++); });
    parameters = chosen;
  }

  void watch_placements(nb::handle tensor, nb::object& last_mesh) {
    const nb::object spec = nb::getattr(tensor, names.spec);
    const nb::object mesh = nb::getattr(spec, names.mesh);
    if (!mesh.is(last_mesh)) signature.identity(mesh);
    signature.number(mesh.is(last_mesh) ? 1 : 0);
    signature.value(nb::getattr(spec, names.placements));
    last_mesh = mesh;
  }

  // With no attribute, the tensors are themselves the gradients, unless `grads_by_id` has them.
  void fetch(nb::handle attribute, nb::handle grads_by_id, nb::handle dtensor,
             const nb::tuple& marks) {
    const std::vector<PyObject*> items = items_of(parameters);
    signature.number(items.size());
    signature.number(in_model);
    nb::object last_mesh;
    for (std::size_t i = 0; i < items.size(); ++i) {
      const nb::handle parameter = items[i];
      nb::object grad = nb::borrow(parameter);
      if (!grads_by_id.is_none()) {
        grad = grads_by_id.attr("get")(reinterpret_cast<std::uintptr_t>(parameter.ptr()));
      } else if (!attribute.is_none()) {
        grad = nb::getattr(parameter, attribute, nb::none());
        if (grad.is_none() && i < in_model && nb::hasattr(parameter, names.main_grad)) {
          in_main_grad = in_main_grad || is_tensor(nb::getattr(parameter, names.main_grad));
        }
      }
      if (!grad.is_none() && !is_tensor(grad)) {
        refuse("the gradient of item ", i, grad);
        grad = nb::none();
      }
      any_gradient = any_gradient || !grad.is_none();
      grads.append(grad);
      for (const nb::handle mark : marks) {
        if (nb::getattr(parameter, mark, nb::none()).is(nb::handle(Py_True))) signature.number(i);
      }
      if (is_plain(parameter) && (grad.is_none() || is_plain(grad))) {
        locals.append(grad);
        continue;
      }
      plain = false;
      const bool placed = is_instance(parameter, dtensor);
      const bool placed_grad = is_instance(grad, dtensor);
      signature.number(~i);
      signature.number(placed ? 1 : 0);
      if (placed) watch_placements(parameter, last_mesh);
      // Without a DTensor of its own, the gradient is taken to be placed as its parameter is.
      if (placed || placed_grad) watch_placements(placed_grad ? grad : parameter, last_mesh);
      if (placed_grad) grad = nb::getattr(grad, names.local);
      if (!grad.is_none() && !is_plain(grad) && type_name_of(grad) == "AsyncCollectiveTensor") {
        grad = grad.attr("wait")();
      }
      locals.append(grad);
    }
  }
};

}  // namespace

void bind_find(nb::module_& module) {
  const auto name = [](const char* text) { return nb::handle(PyUnicode_InternFromString(text)); };
  names = {name("_modules"),
           name("_parameters"),
           name("_fsdp_wrapped_module"),
           name("_get_fsdp_state"),
           name("_local_tensor"),
           name("_spec"),
           name("mesh"),
           name("placements"),
           name("main_grad")};
  nb::class_<Signature>(module, "Signature")
      .def("fits", &Signature::operator==, "other"_a)
      .def("add", &Signature::argument, "argument"_a.none());
  nb::class_<Found>(module, "ParameterGrads")
      .def(
          "__init__",
          [](Found* self, const nb::list& items, bool are_modules, bool named) {
            Found found;
            Seen modules;
            if (!are_modules) found.parameters = nb::steal<nb::list>(PySequence_List(items.ptr()));
            for (const nb::handle item : are_modules ? items : nb::list())
              found.walk(item, modules, named);
            new (self) Found(std::move(found));
          },
          "items"_a, "are_modules"_a, "named"_a)
      .def(
          "fetch",
          [](Found& self, nb::handle attribute, nb::handle dtensor, const nb::tuple& marks,
             nb::handle only, nb::handle of_optimizers, nb::handle grads_by_id) {
            self.choose(only, of_optimizers);
            self.fetch(attribute, grads_by_id, dtensor, marks);
          },
          "attribute"_a.none(), "dtensor"_a.none(), "marks"_a, "only"_a.none(),
          "of_optimizers"_a.none(), "grads_by_id"_a.none())
      .def("watch_identities",
           [](Found& self) {
             for (const nb::handle parameter : self.parameters) self.signature.address(parameter);
           })
      .def("take_signature", [](Found& self) { return std::move(self.signature); })
      .def_rw("parameters", &Found::parameters)
      .def_ro("grads", &Found::grads)
      .def_ro("locals", &Found::locals)
      .def_ro("wrappers", &Found::wrappers)
      .def_prop_ro("error", [](const Found& self) { return nb::borrow<nb::any>(self.error); })
      .def_ro("in_main_grad", &Found::in_main_grad)
      .def_ro("in_model", &Found::in_model)
      .def_ro("plain", &Found::plain)
      .def_ro("any_gradient", &Found::any_gradient);
}

}  // namespace gradclip::python
