#include "core/runs.hpp"

namespace gradclip {
namespace {

// How many of the innermost dimensions lie wholly within a row.
std::size_t within_row(std::span<const Dim> dims, std::int64_t row_size) {
  std::size_t count = 0;
  while (count < dims.size() && row_size % dims[count].size == 0) row_size /= dims[count++].size;
  return count;
}

// Joins each dimension to the one before, if it goes on where that one ends.
void merge_neighbours(std::vector<Dim>& dims) {
  std::size_t last = 0;
  for (std::size_t i = 1; i < dims.size(); ++i) {
    if (dims[i].step == dims[last].size * dims[last].step) {
      dims[last].size *= dims[i].size;
    } else {
      dims[++last] = dims[i];
    }
  }
  dims.resize(last + 1);
}

}  // namespace

View Simplifier::simplify(View view, std::int64_t row_size) {
  if (view.size <= 1) view.dims = {};
  if (view.dims.empty()) return view;
  std::vector<Dim>& dims = dims_.emplace_back(view.dims.begin(), view.dims.end());
  std::erase_if(dims, [](Dim dim) { return dim.size == 1; });
  const bool pairs_stay_first = dims[0].step == 1 && dims[0].size % 2 == 0;
  if (!view.complex || pairs_stay_first) {
    // Step 0 wraps round, and so comes last.
    std::ranges::stable_sort(std::span(dims).first(within_row(dims, row_size)), {},
                             [](Dim dim) { return static_cast<std::uint64_t>(dim.step - 1); });
  }
  merge_neighbours(dims);
  if (dims.size() == 1 && dims[0].step == 1) dims.clear();
  view.dims = dims;
  return view;
}

}  // namespace gradclip
