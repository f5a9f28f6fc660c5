// Tells whether tensors have been replaced, moved or written since an earlier call.
#include "tensor.hpp"

namespace gradclip::python {
namespace {

// Returns a hash that changes with each tensor's identity, its memory, and any write that autograd
// sees.
std::uint64_t fingerprint(const nb::list& tensors) {
  static const nb::handle version_name = PyUnicode_InternFromString("_version");
  static const nb::handle local_name = PyUnicode_InternFromString("_local_tensor");
  std::uint64_t hash = 0;
  const auto mix = [&hash](std::uint64_t number) { hash = (hash + number) * 0x9e3779b97f4a7c15; };
  std::vector<Dim> dims;
  const auto add = [&](nb::handle tensor) {
    mix(reinterpret_cast<std::uintptr_t>(tensor.ptr()));
    if (!is_tensor(tensor)) return;
    // Inference tensors keep no version.
    const nb::object version = nb::getattr(tensor, version_name, nb::none());
    if (!version.is_none()) mix(nb::cast<std::uint64_t>(version));
    const std::optional<Exported> exported = Exported::unchecked(tensor);
    if (const auto view = exported ? exported->view(dims) : std::nullopt) {
      mix(reinterpret_cast<std::uintptr_t>(view->data));
      mix(view->size);
    }
  };
  for (const nb::handle tensor : tensors) {
    add(tensor);
    if (is_tensor(tensor) && !is_plain(tensor)) add(nb::getattr(tensor, local_name, nb::none()));
  }
  return hash;
}

}  // namespace

void bind_fingerprint(nb::module_& module) {
  using namespace nb::literals;
  module.def("fingerprint", &fingerprint, "tensors"_a);
}

}  // namespace gradclip::python
