// Slices of one buffer, such as its columns, interleave without sharing an element. Their steps
// usually prove that at once. Where they do not, every element is marked in a bitmap.
#include "core/overlap.hpp"

#include <algorithm>
#include <vector>

#include "core/require.hpp"
#include "core/runs.hpp"

namespace gradclip {
namespace {

// Returns false if the steps prove that the view does not overlap itself.
bool may_overlap_itself(const View& view) {
  std::int64_t reach = 0;
  bool may_overlap = false;
  for (const Dim& dim : view.dims) {
    require(dim.step != 0,
            "A gradient has stride 0, so several of its elements share one memory location. Clone "
            "the gradient before clipping.");
    may_overlap = may_overlap || dim.step <= reach;
    reach += (dim.size - 1) * dim.step;
  }
  return may_overlap;
}

// A view's shape, at an offset in bytes.
struct Shape {
  std::int64_t offset;
  View view;

  [[nodiscard]] std::int64_t end() const { return offset + bytes_spanned(view); }
  [[nodiscard]] std::int64_t outer_step() const {
    return view.dims.empty() ? 0 : view.dims.back().step * size_of(view.dtype);
  }
  void drop_outer_dim() {
    view.size /= view.dims.back().size;
    view.dims = view.dims.first(view.dims.size() - 1);
  }
};

// Returns true if the steps prove that no two shapes share a byte. Shapes whose ranges meet are
// folded: offsets are taken modulo the largest step, which removes every outer dimension with that
// step. Equal offsets have equal remainders, so shapes that are apart when folded were apart
// before.
bool steps_keep_apart(std::span<Shape> shapes) {
  std::ranges::sort(shapes, {}, &Shape::offset);
  for (std::size_t first = 0, next = 0; first < shapes.size(); first = next) {
    const std::int64_t origin = shapes[first].offset;
    std::int64_t period = 0;
    std::int64_t end = 0;
    do {
      period = std::max(period, shapes[next].outer_step());
      end = std::max(end, shapes[next].end());
    } while (++next < shapes.size() && shapes[next].offset < end);
    const std::span<Shape> meeting = shapes.subspan(first, next - first);
    if (meeting.size() == 1) continue;
    if (period == 0) return false;
    for (Shape& shape : meeting) {
      if (shape.outer_step() == period) shape.drop_outer_dim();
      shape.offset = (shape.offset - origin) % period;
      if (shape.end() > period) return false;
    }
    if (!steps_keep_apart(meeting)) return false;
  }
  return true;
}

bool bitmap_finds_overlap(std::span<const Shape> shapes) {
  // One bit for each granule: the largest power of two that divides all sizes and offsets.
  std::int64_t end = 0;
  std::int64_t granule = 0;
  for (const Shape& shape : shapes) {
    end = std::max(end, shape.end());
    granule |= size_of(shape.view.dtype) | shape.offset;
  }
  granule &= -granule;
  std::vector<bool> taken(end / granule);
  bool found = false;
  for (const Shape& shape : shapes) {
    const View& view = shape.view;
    const std::int64_t width = size_of(view.dtype) / granule;
    const std::int64_t first = shape.offset / granule;
    const std::int64_t step = view.dims.empty() ? 1 : view.dims[0].step;
    const auto take = [&](std::int64_t offset, std::int64_t count) {
      for (std::int64_t i = 0; i < count && !found; ++i) {
        for (std::int64_t part = 0; part < width; ++part) {
          auto bit = taken[first + (offset + i * step) * width + part];
          found = found || bit;
          bit = true;
        }
      }
    };
    if (view.dims.empty()) {
      take(0, view.size);
    } else {
      // More elements than granules must overlap, so a view of any size is soon settled.
      for_runs(view, 0, std::min(view.size, std::ssize(taken) + 1), take);
    }
  }
  return found;
}

std::vector<Shape> shapes_of(std::span<const View> views) {
  std::vector<Shape> shapes;
  shapes.reserve(views.size());
  for (const View& view : views) {
    shapes.push_back({static_cast<std::int64_t>(address(view) - address(views[0])), view});
  }
  return shapes;
}

}  // namespace

void require_disjoint(std::span<const View> views) {
  if (std::ranges::count_if(views, may_overlap_itself) == 0) {
    std::vector<Shape> shapes = shapes_of(views);
    if (steps_keep_apart(shapes)) return;
  }
  require(!bitmap_finds_overlap(shapes_of(views)),
          "Some gradients overlap in memory without being the same view, so their shared elements "
          "would be clipped twice. Give each gradient its own memory.");
}

}  // namespace gradclip
