// Finds a call's parameters in its modules, and this rank's gradient for each. These loops run in
// every call, and would be too slow in Python for thousands of small tensors.
#include <algorithm>
#include <string>
#include <vector>

#include "identity_set.hpp"
#include "signature.hpp"
#include "tensor.hpp"

namespace gradclip::python {
namespace {

using namespace nb::literals;

// Interned attribute names. They are never released, because the module is never unloaded.
struct AttributeNames {
  nb::handle modules, parameters, fsdp1, fsdp2, local, spec, mesh, placements, main_grad, device;
} names;

std::vector<PyObject*> items_of(const nb::list& list) {
  std::vector<PyObject*> items;
  items.reserve(list.size());
  for (const nb::handle item : list) items.push_back(item.ptr());
  return items;
}

// Calls `body` with each item of each list. `lists` may be None.
template <class Body>
void for_each_item(nb::handle lists, Body body) {
  if (lists.is_none()) return;
  for (const nb::handle list : lists) {
    for (const nb::handle item : list) body(item);
  }
}

// Returns whether `lists` is None, or has one list with exactly these items in this order.
bool is_none_or_same(nb::handle lists, const std::vector<PyObject*>& items) {
  if (lists.is_none()) return true;
  if (nb::len(lists) != 1) return false;
  const nb::object first = lists[0];
  return PyList_Check(first.ptr()) &&
         std::ranges::equal(items, items_of(nb::borrow<nb::list>(first)));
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

constexpr const char* kParamsAndGradsDoc = R"(One call's parameters, each once, and their gradients.

Attributes:
    parameters: The model's parameters, followed by those that only an optimizer has.
    in_model: The number of the model's parameters.
    grads: A gradient or None for each parameter.
    locals: The same, with this rank's shard in place of each DTensor.
    wrappers: The FSDP modules that were found, if torch.distributed is initialized.
    handles: The handles of the FSDP1 modules among them.
    distributed: Whether torch.distributed is initialized.
    plain: Whether no parameter or gradient is a subclass of Tensor.
    any_gradient: Whether any parameter has a gradient.
    in_main_grad: Whether a parameter that lacks the gradient asked for has a `main_grad`.
    error: What is wrong with the parameters. It is raised once the other ranks know.)";

// `find` in gradclip/_torch/parameters.py fills this in.
struct ParamsAndGrads {
  nb::list parameters;
  nb::list grads;
  nb::list locals;
  nb::list wrappers;
  nb::list handles;
  nb::object error = nb::none();
  std::size_t in_model = 0;
  bool distributed = false;
  bool plain = true;
  bool any_gradient = false;
  bool in_main_grad = false;
  Signature signature;
  IdentitySet module_types;
  IdentitySet fsdp2_types;

  void refuse(const std::string& what, std::size_t position, nb::handle object) {
    if (!error.is_none()) return;
    const std::string message = "gradclip expected tensors, but " + what +
                                std::to_string(position) + " is of type " + type_name_of(object) +
                                ".";
    error = nb::handle(PyExc_TypeError)(message.c_str());
  }

  // Looking for a missing attribute is slow, so each type is asked only once.
  bool is_fsdp2(nb::handle type) {
    if (module_types.add(type.ptr()) && nb::hasattr(type, names.fsdp2)) fsdp2_types.add(type.ptr());
    return fsdp2_types.contains(type.ptr());
  }

  // Collects a module's parameters in torch's order. With `named`, the signature also covers the
  // shape of the module tree and its names.
  void walk(nb::handle module, IdentitySet& visited, bool named) {
    const bool is_new = visited.add(module.ptr());
    if (named) signature.address(module);
    if (!is_new) return;
    const auto own = dict_of(nb::getattr(module, names.parameters));
    const auto children = dict_of(nb::getattr(module, names.modules));
    if (named) {
      signature.address(module.type());
      signature.number(own.size() << 32 | children.size());
    }
    if (distributed && (children.contains(names.fsdp1) || is_fsdp2(module.type()))) {
      wrappers.append(module);
    }
    for (const auto [name, parameter] : own) {
      if (!parameter.is_none()) parameters.append(parameter);
      if (!named) continue;
      signature.value(name);
      signature.address(parameter);
    }
    for (const auto [name, child] : children) {
      if (named) signature.value(name);
      if (!child.is_none()) {
        walk(child, visited, named);
      } else if (named) {
        signature.number(0);
      }
    }
  }

  // Keeps the parameters in `only`, each once, and appends those that only an optimizer has. Both
  // arguments are None or lists of lists.
  void select(nb::handle only, nb::handle of_optimizers) {
    const std::vector<PyObject*> items = items_of(parameters);
    // Usually both arguments just repeat the model's parameters.
    if (is_none_or_same(only, items)) only = nb::none();
    if (only.is_none() && is_none_or_same(of_optimizers, items)) of_optimizers = nb::none();

    IdentitySet wanted;
    for_each_item(only, [&](nb::handle item) { wanted.add(item.ptr()); });
    IdentitySet taken(items.size());
    nb::list selected;
    const auto take = [&](nb::handle item, std::size_t position) {
      if (!is_tensor(item)) return refuse("item ", position, item);
      if (taken.add(item.ptr())) selected.append(item);
    };
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (i + 8 < items.size()) __builtin_prefetch(items[i + 8]);
      if (only.is_none() || wanted.contains(items[i])) take(items[i], i);
    }
    std::size_t position = 0;
    for_each_item(only, [&](nb::handle item) { take(item, position++); });
    in_model = selected.size();
    for_each_item(of_optimizers, [&](nb::handle item) { take(item, position++); });
    parameters = selected;
  }

  void sign_placements(nb::handle tensor, nb::object& last_mesh) {
    const nb::object spec = nb::getattr(tensor, names.spec);
    const nb::object mesh = nb::getattr(spec, names.mesh);
    if (!mesh.is(last_mesh)) signature.identity(mesh);
    signature.number(mesh.is(last_mesh) ? 1 : 0);
    signature.value(nb::getattr(spec, names.placements));
    last_mesh = mesh;
  }

  // With neither `attribute` nor `grads_by_id`, the tensor is itself the gradient.
  nb::object gradient_of(nb::handle parameter, std::size_t position, nb::handle attribute,
                         nb::handle grads_by_id) {
    nb::object grad = nb::borrow(parameter);
    if (!grads_by_id.is_none()) {
      grad = grads_by_id.attr("get")(reinterpret_cast<std::uintptr_t>(parameter.ptr()));
    } else if (!attribute.is_none()) {
      grad = nb::getattr(parameter, attribute, nb::none());
      if (grad.is_none() && position < in_model && nb::hasattr(parameter, names.main_grad)) {
        in_main_grad = in_main_grad || is_tensor(nb::getattr(parameter, names.main_grad));
      }
    }
    if (grad.is_none() || is_tensor(grad)) return grad;
    refuse("the gradient of item ", position, grad);
    return nb::none();
  }

  // Fills in `grads` and `locals`, and adds to the signature what the plan depends on: placements,
  // and the `marks` that FSDP sets on its parameters.
  void fetch(nb::handle attribute, nb::handle grads_by_id, nb::handle dtensor,
             const nb::tuple& marks) {
    const std::vector<PyObject*> items = items_of(parameters);
    signature.number(items.size());
    signature.number(in_model);
    nb::object last_mesh;
    for (std::size_t i = 0; i < items.size(); ++i) {
      const nb::handle parameter = items[i];
      nb::object grad = gradient_of(parameter, i, attribute, grads_by_id);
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
      const bool parameter_is_dtensor = is_instance(parameter, dtensor);
      signature.number(~i);
      signature.number(parameter_is_dtensor ? 1 : 0);
      if (parameter_is_dtensor) sign_placements(parameter, last_mesh);
      if (is_instance(grad, dtensor)) {
        sign_placements(grad, last_mesh);
        grad = nb::getattr(grad, names.local);
      } else if (parameter_is_dtensor) {
        sign_placements(parameter, last_mesh);  // The gradient is placed as its parameter is.
      }
      if (!grad.is_none() && !is_plain(grad) && type_name_of(grad) == "AsyncCollectiveTensor") {
        grad = grad.attr("wait")();
      }
      locals.append(grad);
    }
  }

  // As in torch, the norm is returned on the device of the first gradient.
  [[nodiscard]] nb::object device() const {
    for (const nb::list* tensors : {&grads, &parameters}) {
      for (const nb::handle tensor : *tensors) {
        if (!tensor.is_none()) return nb::getattr(tensor, names.device);
      }
    }
    return nb::module_::import_("torch").attr("device")("cpu");
  }

  [[nodiscard]] bool are_gradients() const {
    return grads.size() > 0 && nb::handle(parameters[0]).is(grads[0]);
  }
};

void init_params_and_grads(ParamsAndGrads* self, const nb::list& items, bool are_modules,
                           bool named, bool distributed) {
  ParamsAndGrads found;
  found.distributed = distributed;
  if (are_modules) {
    IdentitySet visited;
    for (const nb::handle module : items) found.walk(module, visited, named);
  } else {
    found.parameters = nb::steal<nb::list>(PySequence_List(items.ptr()));
  }
  new (self) ParamsAndGrads(std::move(found));
}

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
           name("main_grad"),
           name("device")};
  nb::class_<Signature>(module, "Signature")
      .def("fits", &Signature::operator==, "other"_a)
      .def("add", &Signature::argument, "argument"_a.none());
  using Self = ParamsAndGrads;
  nb::class_<Self>(module, "ParamsAndGrads", kParamsAndGradsDoc)
      .def("__init__", &init_params_and_grads, "items"_a, "are_modules"_a, "named"_a,
           "distributed"_a)
      .def(
          "fetch",
          [](Self& self, nb::handle attribute, nb::handle dtensor, const nb::tuple& marks,
             nb::handle only, nb::handle of_optimizers, nb::handle grads_by_id) {
            self.select(only, of_optimizers);
            self.fetch(attribute, grads_by_id, dtensor, marks);
          },
          "attribute"_a.none(), "dtensor"_a.none(), "marks"_a, "only"_a.none(),
          "of_optimizers"_a.none(), "grads_by_id"_a.none())
      .def(
          "take_signature",
          [](Self& self, bool with_identities) {
            if (with_identities) {
              for (const nb::handle parameter : self.parameters) self.signature.address(parameter);
            }
            return std::move(self.signature);
          },
          "with_identities"_a)
      .def_rw("parameters", &Self::parameters)
      .def_ro("grads", &Self::grads)
      .def_ro("locals", &Self::locals)
      .def_ro("wrappers", &Self::wrappers)
      .def_rw("handles", &Self::handles)
      .def_prop_rw(
          "error", [](const Self& self) { return nb::borrow<nb::any>(self.error); },
          [](Self& self, nb::handle error) { self.error = nb::borrow(error); })
      .def_ro("in_main_grad", &Self::in_main_grad)
      .def_ro("in_model", &Self::in_model)
      .def_ro("distributed", &Self::distributed)
      .def_ro("plain", &Self::plain)
      .def_ro("any_gradient", &Self::any_gradient)
      .def_prop_ro("are_gradients", &Self::are_gradients,
                   "Whether the call was given gradients, and no parameters.")
      .def_prop_ro(
          "device", [](const Self& self) { return nb::borrow<nb::any>(self.device()); },
          "The device on which the norm is returned.");
}

}  // namespace gradclip::python
