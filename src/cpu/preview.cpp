#include "cpu/preview.hpp"

#include <utility>

#include "cpu/apply.hpp"

namespace gradclip::cpu {

void Preview::scale(double factor) { writes_.push_back({.factor = factor}); }

void Preview::clamp(double limit) { writes_.push_back({.limit = limit}); }

void Preview::scale_rows(std::span<const View> views, std::span<const Rows> rows,
                         std::span<const double> factors) {
  check_rows(views, rows, std::ssize(factors));
  Write write{.row_factors = {factors.begin(), factors.end()}};
  for (std::size_t i = 0; i < views.size(); ++i) {
    const char* const begin = static_cast<const char*>(views[i].data);
    const std::int64_t bytes = views[i].size * size_of(dtype_);
    if (bytes > 0)
      write.blocks.push_back({begin, begin + bytes, bytes / rows[i].count, rows[i].first});
  }
  std::ranges::sort(write.blocks, {}, &Block::begin);
  writes_.push_back(std::move(write));
}

// Copies `source` into `buffer`, applies the writes there, and returns the copy.
Piece Preview::written_copy(const Kernels& set, std::span<const char> source, char* buffer) const {
  std::memcpy(buffer, source.data(), source.size());
  // While the kernels work on the copy, they prefetch the part of the view that comes later.
  const std::uintptr_t later = reinterpret_cast<std::uintptr_t>(source.data()) + 2 * kAhead;
  const auto jump = static_cast<std::int64_t>(later - reinterpret_cast<std::uintptr_t>(buffer));
  const Piece copy{buffer, std::ssize(source), jump};
  for (const Write& write : writes_) {
    scale_rows_of_copy(set, write, source.data(), copy);
    if (write.factor != 1) scale_piece(set, dtype_, copy, write.factor);
    if (write.limit != kInfinity) {
      set.formats[static_cast<int>(dtype_)].clamp(copy, limit_bits_for(dtype_, write.limit));
    }
  }
  return copy;
}

// Applies a write's row factors to a copy of the bytes at `source`.
void Preview::scale_rows_of_copy(const Kernels& set, const Write& write, const char* source,
                                 const Piece& copy) const {
  const char* const source_end = source + copy.bytes;
  auto block = std::ranges::upper_bound(write.blocks, source, {}, &Block::end);
  for (; block != write.blocks.end() && block->begin < source_end; ++block) {
    const char* at = std::max(source, block->begin);
    const char* const end = std::min(source_end, block->end);
    for (std::int64_t row = (at - block->begin) / block->row_bytes; at < end; ++row) {
      const char* const row_end = std::min(end, block->begin + (row + 1) * block->row_bytes);
      const double factor = write.row_factors[block->first + row];
      if (factor != 1)
        scale_piece(set, dtype_, {copy.data + (at - source), row_end - at, copy.jump}, factor);
      at = row_end;
    }
  }
}

}  // namespace gradclip::cpu
