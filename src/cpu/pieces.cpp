#include "cpu/pieces.hpp"

#include "core/formats.hpp"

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

// Runs are short here, so they are copied inline, in units of a fixed size.
template <Access access, std::int64_t Width>
void transfer(const Slice& slice, char* dense) {
  char* const data = static_cast<char*>(slice.view.data);
  const std::int64_t step = slice.view.dims[0].step * Width;
  for_runs(slice.view, slice.begin, slice.end,
           [=](std::int64_t offset, std::int64_t count) mutable {
             char* const run = data + offset * Width;
             const std::int64_t bytes = count * Width;
             if (step == Width && bytes >= 16) {
               for (std::int64_t at = 0; at < bytes - 16; at += 16)
                 copy<access, 16>(run + at, dense + at);
               copy<access, 16>(run + bytes - 16, dense + bytes - 16);
             } else {
#pragma GCC unroll 4
               for (std::int64_t i = 0; i < count; ++i)
                 copy<access, Width>(run + i * step, dense + i * Width);
             }
             dense += bytes;
           });
}

}  // namespace

void gather(const Slice& slice, char* buffer) {
  with_format(slice.view.dtype,
              [&]<class F>(F) { transfer<Access::read, F::kWidth / 8>(slice, buffer); });
}

void scatter(const Slice& slice, char* buffer) {
  with_format(slice.view.dtype,
              [&]<class F>(F) { transfer<Access::write, F::kWidth / 8>(slice, buffer); });
}

}  // namespace gradclip::cpu
