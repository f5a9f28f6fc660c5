#include "cpu/pieces.hpp"

#include "core/formats.hpp"
#include "cpu/stream.hpp"

namespace gradclip::cpu {
namespace {

template <Access access, std::int64_t Bytes>
void copy(char* strided, char* dense) {
  if constexpr (access == Access::read) {
    std::memcpy(dense, strided, Bytes);
  } else {
    std::memcpy(strided, dense, Bytes);
  }
}

// Dense runs are short here, so they are copied inline, in units of a fixed size.
template <Access access, std::int64_t Width>
void transfer(const Slice& slice, char* dense) {
  char* const data = static_cast<char*>(slice.view.data);
  const std::int64_t step = slice.view.dims[0].step * Width;
  const std::int64_t ahead = reach_ahead(slice.view);
  const auto fetch = [=](const char* at) {
    if constexpr (access == Access::read) prefetch(at, ahead);
  };
  for_runs(slice.view, slice.begin, slice.end,
           [=](std::int64_t offset, std::int64_t count) mutable {
             char* run = data + offset * Width;
             char* const stop = dense + count * Width;
             if (step == Width && count * Width >= 16) {
               for (; stop - dense > 16; run += 16, dense += 16) {
                 fetch(run);
                 copy<access, 16>(run, dense);
               }
               fetch(run);
               copy<access, 16>(run + (stop - dense) - 16, stop - 16);
             } else {
               for (; stop - dense >= 4 * Width; run += 4 * step, dense += 4 * Width) {
                 fetch(run);
                 for (int i = 0; i < 4; ++i) copy<access, Width>(run + i * step, dense + i * Width);
               }
               for (; dense < stop; run += step, dense += Width) copy<access, Width>(run, dense);
             }
             dense = stop;
           });
}

}  // namespace

std::int64_t reach_ahead(const View& view) {
  const std::int64_t width = size_of(view.dtype);
  const bool short_runs = view.dims.size() > 1 && view.dims[0].size * width < kAhead;
  const std::int64_t step = std::max(view.dims[short_runs ? 1 : 0].step * width, width);
  return step * std::max<std::int64_t>(kAhead / step, 16);
}

void gather(const Slice& slice, char* buffer) {
  with_format(slice.view.dtype,
              [&]<class F>(F) { transfer<Access::read, F::kWidth / 8>(slice, buffer); });
}

void scatter(const Slice& slice, char* buffer) {
  with_format(slice.view.dtype,
              [&]<class F>(F) { transfer<Access::write, F::kWidth / 8>(slice, buffer); });
}

}  // namespace gradclip::cpu
