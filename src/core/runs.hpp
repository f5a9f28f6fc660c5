// The order in which the scalars of a strided view are visited.
#pragma once

#include <algorithm>
#include <vector>

#include "gradclip/view.hpp"

namespace gradclip {

// Sorts dimensions into memory order, innermost first. Those with step 0 come last.
void sort_by_step(std::span<Dim> dims);

// Joins each dimension to the previous one if it continues where that one ends. If the scalars turn
// out to be dense, no dimension is left.
void merge_dimensions(std::vector<Dim>& dims);

// Rewrites views so that they walk the same scalars in memory order, with as few dimensions as
// possible. It owns the new dimensions, so it must outlive the views that it returns.
class Simplifier {
 public:
  // Scalars change places only within a row of `row_size` scalars. Complex pairs stay together.
  View simplify(View view, std::int64_t row_size);

 private:
  std::vector<std::vector<Dim>> dims_;
};

// Walks scalars [begin, end) of a strided view as runs along its innermost dimension, and calls
// `body(offset, count)` for each. The offset is in scalars from `view.data`.
template <class Body>
void for_runs(const View& view, std::int64_t begin, std::int64_t end, Body body) {
  const Dim inner = view.dims[0];
  const Dim second = view.dims.size() > 1 ? view.dims[1] : Dim{};
  while (begin < end) {
    // Division is slow, so the offset is worked out only where the second dimension starts over.
    std::int64_t offset = 0;
    std::int64_t rest = begin / inner.size;
    std::int64_t runs = second.size - rest % second.size;
    for (const Dim& dim : view.dims.subspan(1)) {
      offset += rest % dim.size * dim.step;
      rest /= dim.size;
    }
    for (std::int64_t skipped = begin % inner.size; runs > 0 && begin < end; --runs, skipped = 0) {
      const std::int64_t count = std::min(end - begin, inner.size - skipped);
      body(offset + skipped * inner.step, count);
      begin += count;
      offset += second.step;
    }
  }
}

}  // namespace gradclip
