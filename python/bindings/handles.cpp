#include "handles.hpp"

#include <dlfcn.h>
#include <nanobind/stl/string.h>

#include <string>

#include "tensor.hpp"

namespace gradclip::python {
namespace {

// From torch's stable C interface. A handle is the address of an at::Tensor; 0 is success.
using Getter = std::int32_t (*)(const void* handle, std::int64_t* result);
Getter get_offset = nullptr;
Getter get_bytes = nullptr;

// The word of a Python tensor that is its at::Tensor: the one that equals `_cdata`.
std::size_t handle_word = 0;

const void* const* handle_of(PyObject* tensor) {
  return reinterpret_cast<const void* const*>(tensor) + handle_word;
}

}  // namespace

void load_handles(nb::handle torch) {
  const nb::object probe = torch.attr("empty")(3, nb::arg("device") = "cpu")[nb::slice(1, 3, 1)];
  const auto impl = nb::cast<std::uintptr_t>(probe.attr("_cdata"));
  const auto* words = reinterpret_cast<const std::uintptr_t*>(probe.ptr());
  for (std::size_t i = Py_TYPE(probe.ptr())->tp_basicsize / sizeof impl; i-- > 0;) {
    if (words[i] == impl) handle_word = i;
  }
  const auto path = nb::cast<std::string>(torch.attr("_C").attr("__file__"));
  if (void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    get_offset = reinterpret_cast<Getter>(dlsym(library, "aoti_torch_get_storage_offset"));
    get_bytes = reinterpret_cast<Getter>(dlsym(library, "aoti_torch_get_storage_size"));
  }
  if (handle_word == 0 || get_offset == nullptr || get_bytes == nullptr ||
      storage_of(probe).offset != 1) {
    handle_word = 0;
  }
}

Storage storage_of(nb::handle tensor) {
  Storage storage;
  if (handle_word != 0) {
    const void* handle = handle_of(tensor.ptr());
    const bool read =
        get_offset(handle, &storage.offset) == 0 && get_bytes(handle, &storage.bytes) == 0;
    return read ? storage : Storage{};
  }
  return {nb::cast<std::int64_t>(tensor.attr("storage_offset")()),
          nb::cast<std::int64_t>(tensor.attr("untyped_storage")().attr("nbytes")())};
}

// Three stages: the Python object, its TensorImpl, and what the first words of that point to,
// which are the storage and the autograd data. A hint that is wrong does no harm.
void prefetch_ahead(std::span<PyObject* const> objects, std::size_t index) {
  constexpr std::size_t kStage = 4;
  const auto impl_at = [&](std::size_t i) -> const char* const* {
    if (handle_word == 0 || i >= objects.size() || !is_plain(objects[i])) return nullptr;
    return static_cast<const char* const*>(*handle_of(objects[i]));
  };
  if (index + 3 * kStage < objects.size()) __builtin_prefetch(objects[index + 3 * kStage]);
  if (const auto* impl = impl_at(index + 2 * kStage)) {
    for (int word = 0; word < 32; word += 8) __builtin_prefetch(impl + word);
  }
  if (const auto* impl = impl_at(index + kStage)) {
    for (int word = 2; word < 4; ++word) {
      __builtin_prefetch(impl[word]);
      __builtin_prefetch(impl[word] + 48);
    }
  }
}

}  // namespace gradclip::python
