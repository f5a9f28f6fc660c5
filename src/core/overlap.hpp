// Checks whether views share memory. These functions take views that are simplified and not empty.
#pragma once

#include <cstdint>
#include <span>

#include "gradclip/view.hpp"

namespace gradclip {

inline std::uintptr_t address(const View& view) {
  return reinterpret_cast<std::uintptr_t>(view.data);
}

// Returns the number of bytes from the view's first byte to its last, inclusive.
inline std::int64_t bytes_spanned(const View& view) {
  std::int64_t scalars = view.dims.empty() ? view.size : 1;
  for (const Dim& dim : view.dims) scalars += (dim.size - 1) * dim.step;
  return scalars * size_of(view.dtype);
}

// Throws std::invalid_argument if two elements, of one view or of two, share a byte. The views
// come in order of address.
void require_disjoint(std::span<const View> views);

}  // namespace gradclip
