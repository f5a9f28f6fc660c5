#pragma once

#include <algorithm>

#include "gradclip/view.hpp"

namespace gradclip {

// Walks scalars [begin, end) of a strided view as runs along its innermost dimension, and calls
// `body(offset, count, step)` for each, in scalars from `view.data`.
template <class Body>
void for_runs(const View& view, std::int64_t begin, std::int64_t end, Body body) {
  const Dim inner = view.dims.front();
  while (begin < end) {
    std::int64_t offset = 0;
    std::int64_t rest = begin;
    for (const Dim& dim : view.dims) {
      offset += rest % dim.size * dim.step;
      rest /= dim.size;
    }
    const std::int64_t count = std::min(end - begin, inner.size - begin % inner.size);
    body(offset, count, inner.step);
    begin += count;
  }
}

}  // namespace gradclip
