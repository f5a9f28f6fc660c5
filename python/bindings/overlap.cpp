// The core's overlap check, for the portable path, whose tensors are known only by their layout.
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "bindings.hpp"
#include "core/require.hpp"
#include "core/runs.hpp"
#include "gradclip/view.hpp"

namespace gradclip::python {
namespace {

using Numbers = std::vector<std::int64_t>;
// An address, a DType, the scalars in an element, and the sizes and strides in elements.
using TensorLayout = std::tuple<std::uintptr_t, std::uint8_t, std::int64_t, Numbers, Numbers>;

// Dimensions go in memory order and are merged, so that views of the same elements compare equal.
View view_of(const TensorLayout& layout, std::vector<Dim>& dims) {
  const auto& [address, dtype, scalars, sizes, strides] = layout;
  require(sizes.size() == strides.size(), "A layout needs one stride for each size.");
  dims = {{scalars, 1}};
  std::int64_t size = scalars;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    dims.push_back({sizes[i], strides[i] * scalars});
    size *= sizes[i];
  }
  std::erase_if(dims, [](Dim dim) { return dim.size == 1; });
  sort_by_step(dims);
  merge_dimensions(dims);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address is compared, never followed.
  return {reinterpret_cast<void*>(address), size, static_cast<DType>(dtype), scalars == 2, dims};
}

std::vector<std::size_t> repeated_views(const std::vector<TensorLayout>& layouts) {
  std::vector<std::vector<Dim>> dims(layouts.size());
  std::vector<View> views;
  views.reserve(layouts.size());
  for (std::size_t i = 0; i < layouts.size(); ++i) views.push_back(view_of(layouts[i], dims[i]));
  try {
    validate(views);
    views = for_writing(views);
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error(error.what());  // As torch raises for such tensors.
  }
  std::vector<std::size_t> repeated;
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i].size == 0) repeated.push_back(i);
  }
  return repeated;
}

}  // namespace

void bind_overlap(nb::module_& module) {
  module.def("repeated_views", &repeated_views, nb::arg("layouts"),
             "The positions of the layouts that are empty or repeat an earlier one. Raises "
             "RuntimeError if elements are shared in any other way.");
}

}  // namespace gradclip::python
