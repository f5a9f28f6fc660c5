// Measures what a gradient would be after some writes, without making them. A chain of rules needs
// that, because no gradient may change before all the rules have run.
#pragma once

#include <span>
#include <vector>

#include "cpu/pieces.hpp"
#include "gradclip/cpu.hpp"

namespace gradclip::cpu {

// Writes to one dense view, which are recorded instead of made. A pass copies a few kilobytes of
// the view at a time, and applies the writes to that copy while it is in the cache.
class Preview {
 public:
  explicit Preview(DType dtype) : dtype_(dtype) {}

  // These record what the functions of the same names in cpu.hpp would do to the view. The views
  // of `scale_rows` are parts of that view, which do not overlap.
  void scale(double factor);
  void clamp(double limit);
  void scale_rows(std::span<const View> views, std::span<const Rows> rows,
                  std::span<const double> factors);

  // Calls `body(piece)` on all of a slice of the view, as the writes would leave it.
  template <class Body>
  [[gnu::noinline]] void for_pieces(const Kernels& set, const Slice& slice, Body& body) const {
    const std::int64_t width = size_of(dtype_);
    const char* const data = static_cast<const char*>(slice.view.data);
    alignas(64) char buffer[kAhead];
    for (std::int64_t at = slice.begin * width; at < slice.end * width; at += kAhead) {
      body(written_copy(set, {data + at, data + std::min(at + kAhead, slice.end * width)}, buffer));
    }
  }

 private:
  // Consecutive rows of the view. `first` is the index of the first row's factor.
  struct Block {
    const char* begin;
    const char* end;
    std::int64_t row_bytes;
    std::int64_t first;
  };
  // The default of each member does nothing.
  struct Write {
    std::vector<Block> blocks{};  // They are sorted by address.
    std::vector<double> row_factors{};
    double factor = 1;
    double limit = kInfinity;
  };

  Piece written_copy(const Kernels& set, std::span<const char> source, char* buffer) const;
  void scale_rows_of_copy(const Kernels& set, const Write& write, const char* source,
                          const Piece& copy) const;

  DType dtype_;
  std::vector<Write> writes_;
};

// Calls `body(piece)` on all of a slice, after the preview's writes if there is a preview.
template <class Body>
void read_pieces(const Kernels& set, const Slice& slice, const Preview* preview, Body body) {
  if (preview != nullptr) return preview->for_pieces(set, slice, body);
  for_pieces<Access::read>(slice, body);
}

// The passes of cpu.hpp that only read. With a preview, all the views are parts of its view.
PartialNorm measure(std::span<const View> views, const MeasureOptions& options,
                    const Preview* preview);
void row_squares(std::span<const View> views, std::span<const Rows> rows, std::span<double> sums,
                 const Preview* preview);

}  // namespace gradclip::cpu
