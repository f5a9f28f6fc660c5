// Tells whether tensors have been replaced, moved or written since an earlier call.
#include <cstring>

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

template <class Element>
nb::bytes sample_of(const View& view, std::int64_t count) {
  const std::int64_t odd_stride = view.size / count | 1;
  std::vector<Element> sample((view.size + odd_stride - 1) / odd_stride);
  for (std::size_t i = 0; i < sample.size(); ++i) {
    std::memcpy(&sample[i], static_cast<const Element*>(view.data) + i * odd_stride,
                sizeof(Element));
  }
  return nb::bytes(sample.data(), sample.size() * sizeof(Element));
}

// Returns about `count` elements from all over a plain, contiguous tensor on the CPU. For any other
// object it returns no bytes.
nb::bytes sample_on_host(nb::handle tensor, std::int64_t count) {
  const std::optional<Exported> exported = Exported::from(tensor);
  std::vector<Dim> dims;
  const std::optional<View> view = exported ? exported->view(dims) : std::nullopt;
  if (!exported || !view || exported->device() != kHost || !dims.empty()) return nb::bytes("");
  if (size_of(view->dtype) == 2) return sample_of<std::uint16_t>(*view, count);
  if (size_of(view->dtype) == 4) return sample_of<std::uint32_t>(*view, count);
  return sample_of<std::uint64_t>(*view, count);
}

}  // namespace

void bind_fingerprint(nb::module_& module) {
  using namespace nb::literals;
  module.def("fingerprint", &fingerprint, "tensors"_a);
  module.def("sample_on_host", &sample_on_host, "tensor"_a, "count"_a);
}

}  // namespace gradclip::python
