// Cuts a view, dense or strided, into the dense pieces that the kernels take.
#pragma once

#include <algorithm>
#include <cstring>

#include "core/runs.hpp"
#include "cpu/table.hpp"
#include "gradclip/view.hpp"

namespace gradclip::cpu {

// Scalars [begin, end) of a view.
struct Slice {
  const View& view;
  std::int64_t begin;
  std::int64_t end;
  std::int64_t jump = kAhead;  // The `Piece::jump` at the end of a dense view.
};

// Returns how far ahead to prefetch in a strided view, in bytes. That is a whole number of steps,
// or of runs if those are short.
std::int64_t reach_ahead(const View& view);

// Copy a slice of a strided view into a dense buffer, and back.
void gather(const Slice& slice, char* buffer);
void scatter(const Slice& slice, char* buffer);

// Calls `body` on each piece of a dense run of any length. It reads `run` member by member, since
// a copy of the whole struct waits for the caller's stores, which halves the speed of short rows.
template <class Body>
void for_pieces_of_run(const Piece& run, Body& body, std::int64_t piece_bytes = kPieceBytes) {
  for (std::int64_t at = 0; at < run.bytes; at += piece_bytes) {
    const std::int64_t left = run.bytes - at;
    body(
        Piece{run.data + at, std::min(left, piece_bytes), left <= piece_bytes ? run.jump : kAhead});
  }
}

// Long dense runs go to `body` where they lie. Anything else goes through a buffer.
template <Access access, class Body>
[[gnu::noinline]] void for_strided_pieces(const Slice& slice, Body& body) {
  const View& view = slice.view;
  const std::int64_t width = size_of(view.dtype);
  const Dim inner = view.dims[0];
  const std::int64_t run = inner.size * width;
  // Copying a short run is cheaper than a kernel call, unless it must be copied back too and would
  // fill whole vectors.
  const bool worth_a_call = run >= 256 || (access == Access::write && run % 64 == 0);
  const bool cuts_pairs = view.complex && inner.size % 2 != 0;
  if (inner.step == 1 && worth_a_call && !cuts_pairs) {
    const std::int64_t pitch = view.dims[1].step * width;
    const std::int64_t jump = run > kAhead ? pitch - run + kAhead : kAhead / run * pitch;
    return for_runs(view, slice.begin, slice.end, [&](std::int64_t offset, std::int64_t count) {
      for_pieces_of_run({static_cast<char*>(view.data) + offset * width, count * width, jump},
                        body);
    });
  }
  alignas(64) char buffer[8192];
  const std::int64_t capacity = std::ssize(buffer) / width;
  for (std::int64_t at = slice.begin; at < slice.end; at += capacity) {
    const Slice part{view, at, std::min(slice.end, at + capacity)};
    gather(part, buffer);
    body(Piece{buffer, (part.end - at) * width, 0});
    if (access == Access::write) scatter(part, buffer);
  }
}

// Calls `body(piece)` on all of a slice. A strided view must be simplified.
template <Access access, class Body>
void for_pieces(const Slice& slice, Body body) {
  const View& view = slice.view;
  if (!view.dims.empty()) return for_strided_pieces<access>(slice, body);
  const std::int64_t width = size_of(view.dtype);
  for_pieces_of_run(
      {static_cast<char*>(view.data) + slice.begin * width, (slice.end - slice.begin) * width,
       slice.end == view.size ? slice.jump : kAhead},
      body);
}

template <class F>
typename F::Bits bits_at(const char* data) {
  typename F::Bits bits;
  std::memcpy(&bits, data, sizeof bits);
  return bits;
}

inline const FormatKernels& kernels_for(const Kernels& set, const View& view) {
  return set.formats[static_cast<int>(view.dtype)];
}

}  // namespace gradclip::cpu
