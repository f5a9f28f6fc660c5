// Plans the passes over rows.
#include <algorithm>
#include <bit>

#include "cuda/passes.hpp"
#include "cuda/submit.hpp"

namespace gradclip::cuda {
namespace {

constexpr int kWarp = 32;
constexpr std::int64_t kMostBytesForAWarp = 32 << 10;

// The exponent of the least power of two that is at least `count`.
int shift_for(std::int64_t count) { return std::bit_width(static_cast<std::uint64_t>(count - 1)); }

std::int64_t bytes_of_a_row(const RowView& each) {
  return each.view.size / each.rows.count * size_of(each.view.dtype);
}

// Sums take segments of 1 MiB, and no more than 512 a row, since one thread adds those up.
int summing_shift(std::int64_t row_bytes) { return std::max(20, shift_for(row_bytes) - 9); }

// Scaling takes 64 KiB, which spreads the work more evenly.
int scaling_shift(std::int64_t /*row_bytes*/) { return 16; }

std::int64_t segments_of(std::int64_t row_bytes, int shift) {
  return ((row_bytes - 1) >> shift) + 1;
}

std::int64_t scratch_words(const RowView& each) {
  const std::int64_t bytes = bytes_of_a_row(each);
  const std::int64_t segments = segments_of(bytes, summing_shift(bytes));
  return segments == 1 ? 0 : each.rows.count * (segments + 1);
}

// As many threads as keep kLoads vectors in flight each: up to a warp, or else the whole block.
int lane_shift_for(std::int64_t row_bytes) {
  if (row_bytes > kMostBytesForAWarp) return shift_for(kThreads);
  return shift_for(std::min<std::int64_t>(kWarp, (row_bytes - 1) / (16 * kLoads) + 1));
}

template <class Kernel>
void submit_rows(const Queue& queue, Kernel& kernel, std::span<const RowView> views,
                 int (*segment_shift)(std::int64_t)) {
  RowTable& table = kernel.table;
  std::int64_t scratch = 0;
  for (const RowView& each : views) {
    RowEntry& entry = table.entries[table.count++];
    entry.begin = reinterpret_cast<std::uintptr_t>(each.view.data);
    entry.row_bytes = bytes_of_a_row(each);
    entry.rows = each.rows.count;
    entry.first = each.rows.first;
    entry.first_tile = table.tiles;
    entry.scratch = scratch;
    entry.dtype = each.view.dtype;
    entry.lane_shift = lane_shift_for(entry.row_bytes);
    entry.segment_shift = segment_shift(entry.row_bytes);
    entry.segments = segments_of(entry.row_bytes, entry.segment_shift);
    scratch += scratch_words(each);
    const std::int64_t threads = each.rows.count << entry.lane_shift;
    table.tiles += (threads + kThreads - 1) / kThreads * entry.segments;
    if (table.count == kRowTableSize) flush_table(queue, kernel);
  }
  flush_table(queue, kernel);
}

}  // namespace

std::int64_t row_scratch_words(std::span<const RowView> views) {
  std::int64_t words = 0;
  for (const RowView& each : views) words += scratch_words(each);
  return words;
}

// NOLINTBEGIN(readability-non-const-parameter): the kernel writes through these pointers.
void row_squares(const Queue& queue, std::span<const RowView> views, std::int64_t* scratch,
                 double* sums) {
  RowSquares kernel{{}, sums, scratch};
  submit_rows(queue, kernel, views, summing_shift);
}
// NOLINTEND(readability-non-const-parameter)

void scale_rows(const Queue& queue, std::span<const RowView> views, const double* factors) {
  ScaleRows kernel{{}, factors};
  submit_rows(queue, kernel, views, scaling_shift);
}

}  // namespace gradclip::cuda
