// Checks on views: that they make sense, and that writing through them touches each element once.
#include "gradclip/view.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numeric>

#include "core/overlap.hpp"
#include "core/require.hpp"
#include "core/runs.hpp"

namespace gradclip {
namespace {

struct Start {
  std::uintptr_t address;
  std::size_t index;
};

// A stable sort by address. Gradients lie in memory in no particular order, and there a radix sort
// over the bits that differ is several times as fast as comparing.
void sort_by_address(std::vector<Start>& starts) {
  if (std::ranges::is_sorted(starts, {}, &Start::address)) return;
  std::uintptr_t differing = 0;
  for (const Start& start : starts) differing |= start.address ^ starts[0].address;
  constexpr std::size_t kMostDigits = 1024;
  const std::size_t digits = std::min(std::bit_ceil(starts.size()), kMostDigits);
  std::array<std::size_t, kMostDigits> places;
  std::vector<Start> sorted(starts.size());
  while (differing != 0) {
    const int shift = std::countr_zero(differing);
    const auto digit = [&](const Start& start) { return start.address >> shift & (digits - 1); };
    std::fill_n(places.begin(), digits, 0);
    for (const Start& start : starts) ++places[digit(start)];
    std::exclusive_scan(places.begin(), places.begin() + digits, places.begin(), std::size_t{0});
    for (const Start& start : starts) sorted[places[digit(start)]++] = start;
    starts.swap(sorted);
    differing &= ~((digits - 1) << shift);
  }
}

bool identical(const View& a, const View& b) {
  return a.data == b.data && a.size == b.size && a.dtype == b.dtype &&
         std::ranges::equal(a.dims, b.dims);
}

// Takes views whose address ranges meet. It empties each view that repeats an earlier one, and
// throws if the rest overlap.
void drop_repeats_and_check(std::span<const Start> cluster, std::vector<View>& views) {
  Simplifier simplifier;
  std::vector<View> distinct;
  for (const Start& start : cluster) {
    const View view = simplifier.simplify(views[start.index], views[start.index].size);
    bool repeats = false;
    for (std::size_t i = distinct.size(); i > 0 && distinct[i - 1].data == view.data; --i) {
      repeats = repeats || identical(distinct[i - 1], view);
    }
    if (repeats) {
      views[start.index] = View{};
    } else {
      distinct.push_back(view);
    }
  }
  require_disjoint(distinct);
}

}  // namespace

void validate(std::span<const View> views) {
  for (const View& view : views) {
    require(view.size >= 0, "A view has a negative size.");
    require(view.dtype <= DType::float64, "A view has an unknown dtype.");
    require(view.size == 0 || view.data != nullptr, "A view has elements but no data.");
    require(!view.complex || view.size % 2 == 0, "A complex view has an odd number of scalars.");
    std::int64_t product = 1;
    for (const Dim& dim : view.dims) {
      require(dim.size >= 0 && dim.step >= 0, "A view has a negative size or step.");
      require(!__builtin_mul_overflow(product, dim.size, &product), "A view is too large.");
    }
    require(view.dims.empty() || product == view.size,
            "A view's dimensions do not multiply to its size.");
  }
}

std::vector<View> for_writing(std::span<const View> views) {
  std::vector<View> result(views.begin(), views.end());
  std::vector<Start> starts(views.size());
  std::size_t count = 0;
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i].size != 0) starts[count++] = {address(views[i]), i};
  }
  starts.resize(count);
  sort_by_address(starts);
  for (std::size_t first = 0, next = 0; first < count; first = next) {
    std::uintptr_t end = 0;
    do {
      end = std::max(end, starts[next].address + bytes_spanned(views[starts[next].index]));
    } while (++next < count && starts[next].address < end);
    if (next - first > 1 || !views[starts[first].index].dims.empty()) {
      drop_repeats_and_check(std::span(starts).subspan(first, next - first), result);
    }
  }
  return result;
}

}  // namespace gradclip
