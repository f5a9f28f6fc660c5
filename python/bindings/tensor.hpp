// Turns torch tensors into views through DLPack, with the safety checks that DLPack leaves out.
#pragma once

#include <dlpack.h>

#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "bindings.hpp"
#include "gradclip/view.hpp"

namespace gradclip::python {

inline constexpr int kHost = -1;  // A device is a CUDA index, or this value for the CPU.

// Looks up torch's types and functions. It is called once, when the module is imported.
void load_torch();

bool is_tensor(nb::handle object);

// Returns whether the type is exactly Tensor or Parameter. Subclasses may export a pointer that
// leads nowhere.
bool is_plain(nb::handle object);

// A plain, strided tensor in CPU or CUDA memory. It is valid until the tensor is next changed.
class Exported {
 public:
  // Returns nothing for any other object, and for tensors with no memory of their own.
  static std::optional<Exported> from(nb::handle object);
  // Skips the slow test for memory, so the caller must not read or write the tensor's elements.
  static std::optional<Exported> unchecked(nb::handle object);

  [[nodiscard]] int device() const;
  // While this object lives, the memory cannot pass to another tensor. It is null for an empty
  // tensor, and after `unchecked`.
  [[nodiscard]] const nb::object& storage() const { return storage_; }

  // Returns nothing unless the dtype is one of the core's. A strided view's dimensions are put in
  // `dims`. With `by_rows`, the tensor's dimension 0 stays outermost.
  [[nodiscard]] std::optional<View> view(std::vector<Dim>& dims, bool by_rows = false) const;

  // Returns the dense memory of a tensor that this package made. Throws if it is anything else.
  template <class T>
  static std::span<T> array(nb::handle object, int device, std::int64_t least = 0) {
    const DLDataType dtype{std::is_integral_v<T> ? kDLInt : kDLFloat, 8 * sizeof(T), 1};
    const auto [data, size] = dense(object, device, dtype, least);
    return {static_cast<T*>(data), size};
  }

 private:
  static std::pair<void*, std::size_t> dense(nb::handle object, int device, DLDataType dtype,
                                             std::int64_t least);
  [[nodiscard]] char* data() const {
    return static_cast<char*>(tensor_.data) + tensor_.byte_offset;
  }
  [[nodiscard]] bool find_storage(nb::handle object);

  DLTensor tensor_{};
  nb::object storage_;
  nb::object capsule_;  // Owns the shape and strides, where torch has no exchange table.
};

}  // namespace gradclip::python
