// Checks on views: that they make sense, and that writing through them touches each element once.
#include "gradclip/view.hpp"

#include <algorithm>
#include <cstdint>

#include "core/require.hpp"
#include "core/runs.hpp"

namespace gradclip {
namespace {

struct Extent {
  std::uintptr_t begin;
  std::size_t index;
  bool operator<(const Extent& other) const {
    return begin != other.begin ? begin < other.begin : index < other.index;
  }
};

std::uintptr_t address(const View& view) { return reinterpret_cast<std::uintptr_t>(view.data); }

std::uintptr_t end_address(const View& view) {
  std::int64_t scalars = view.dims.empty() ? view.size : 1;
  for (const Dim& dim : view.dims) scalars += (dim.size - 1) * dim.step;
  return address(view) + scalars * size_of(view.dtype);
}

// False proves that the view does not overlap itself.
bool may_fold(const View& view) {
  std::int64_t reach = 0;
  for (const Dim& dim : view.dims) {
    if (dim.size == 1) continue;
    require(dim.step != 0,
            "a gradient has stride 0, so that several of its elements share one memory location; "
            "clone it before clipping");
    if (dim.step <= reach) return true;
    reach += (dim.size - 1) * dim.step;
  }
  return false;
}

bool identical(const View& a, const View& b) {
  return a.data == b.data && a.size == b.size && a.dtype == b.dtype &&
         std::ranges::equal(a.dims, b.dims);
}

// Settles a cluster of views whose address ranges meet. Column slices of one buffer do so without
// sharing an element, so the runs of memory that they really cover are compared.
void settle(std::span<const Extent> cluster, std::vector<View>& views) {
  std::vector<const View*> distinct;
  for (const Extent& extent : cluster) {
    View& view = views[extent.index];
    auto earlier = distinct.rbegin();
    while (earlier != distinct.rend() && (*earlier)->data == view.data) {
      if (identical(**earlier++, view)) view = View{};
    }
    if (view.size != 0) distinct.push_back(&view);
  }
  if (distinct.size() == 1 && !may_fold(*distinct[0])) return;

  constexpr const char* kOverlap =
      "gradients overlap in memory without being the same view, so some elements would be "
      "clipped twice; give each its own memory";
  // One bit for each granule: the largest power of two that divides all sizes and addresses.
  const std::uintptr_t begin = cluster.front().begin;
  std::uintptr_t end = begin;
  std::uintptr_t granule = 0;
  for (const View* view : distinct) {
    end = std::max(end, end_address(*view));
    granule |= size_of(view->dtype) | (address(*view) - begin);
  }
  granule &= -granule;
  std::vector<bool> taken((end - begin) / granule);
  for (const View* view : distinct) {
    const auto width = static_cast<std::int64_t>(size_of(view->dtype) / granule);
    const auto first = static_cast<std::int64_t>((address(*view) - begin) / granule);
    const auto take = [&](std::int64_t offset, std::int64_t count, std::int64_t step) {
      for (std::int64_t i = 0; i < count; ++i) {
        for (std::int64_t part = 0; part < width; ++part) {
          auto bit = taken[first + (offset + i * step) * width + part];
          require(!bit, kOverlap);
          bit = true;
        }
      }
    };
    if (view->dims.empty()) {
      take(0, view->size, 1);
    } else {
      for_runs(*view, 0, view->size, take);
    }
  }
}

}  // namespace

void validate(std::span<const View> views) {
  for (const View& view : views) {
    require(view.size >= 0, "a view has a negative size");
    require(view.dtype <= DType::float64, "a view has an unknown dtype");
    require(view.size == 0 || view.data != nullptr, "a view has elements but no data");
    require(!view.complex || view.size % 2 == 0, "a complex view has an odd number of scalars");
    std::int64_t product = 1;
    for (const Dim& dim : view.dims) {
      require(dim.size >= 0 && dim.step >= 0, "a view has a negative size or step");
      require(!__builtin_mul_overflow(product, dim.size, &product), "a view is too large");
    }
    require(view.dims.empty() || product == view.size,
            "a view's dimensions do not multiply to its size");
  }
}

std::vector<View> for_writing(std::span<const View> views) {
  std::vector<View> result(views.begin(), views.end());
  std::vector<Extent> extents;
  extents.reserve(views.size());
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i].size != 0) extents.push_back({address(views[i]), i});
  }
  // Allocators hand out long ascending runs, which a merge sort passes over quickly.
  std::stable_sort(extents.begin(), extents.end());
  for (std::size_t first = 0, next = 0; first < extents.size(); first = next) {
    std::uintptr_t end = 0;
    bool folds = false;
    do {
      const View& view = views[extents[next++].index];
      end = std::max(end, end_address(view));
      folds = may_fold(view) || folds;
    } while (next < extents.size() && extents[next].begin < end);
    if (folds || next - first > 1) settle(std::span(extents).subspan(first, next - first), result);
  }
  return result;
}

}  // namespace gradclip
