#include "core/runs.hpp"

namespace gradclip {
namespace {

// Returns how many of the innermost dimensions lie wholly within a row.
std::size_t within_row(std::span<const Dim> dims, std::int64_t row_size) {
  std::size_t count = 0;
  while (count < dims.size() && row_size % dims[count].size == 0) row_size /= dims[count++].size;
  return count;
}

}  // namespace

void sort_by_step(std::span<Dim> dims) {
  // Step 0 wraps round to the largest key.
  const auto key = [](Dim dim) { return static_cast<std::uint64_t>(dim.step - 1); };
  // An insertion sort is stable, and unlike std::stable_sort it never allocates.
  for (auto next = dims.begin(); next != dims.end(); ++next) {
    std::rotate(std::ranges::upper_bound(dims.begin(), next, key(*next), {}, key), next, next + 1);
  }
}

void merge_dimensions(std::vector<Dim>& dims) {
  if (dims.empty()) return;
  std::size_t last = 0;
  for (std::size_t i = 1; i < dims.size(); ++i) {
    if (dims[i].step == dims[last].size * dims[last].step) {
      dims[last].size *= dims[i].size;
    } else {
      dims[++last] = dims[i];
    }
  }
  const bool is_dense = last == 0 && dims[0].step == 1;
  dims.resize(is_dense ? 0 : last + 1);
}

View Simplifier::simplify(View view, std::int64_t row_size) {
  if (view.size <= 1) view.dims = {};
  if (view.dims.empty()) return view;
  std::vector<Dim>& dims = dims_.emplace_back(view.dims.begin(), view.dims.end());
  std::erase_if(dims, [](Dim dim) { return dim.size == 1; });
  const bool pairs_stay_first = dims[0].step == 1 && dims[0].size % 2 == 0;
  if (!view.complex || pairs_stay_first) {
    sort_by_step(std::span(dims).first(within_row(dims, row_size)));
  }
  merge_dimensions(dims);
  view.dims = dims;
  return view;
}

}  // namespace gradclip
