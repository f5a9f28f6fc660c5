// The writing passes.
#include "cpu/apply.hpp"

#include "core/formats.hpp"
#include "cpu/task_list.hpp"
#include "gradclip/cpu.hpp"

namespace gradclip {

using cpu::Access;
using cpu::Piece;

void cpu::scale_slice(const Kernels& set, const Slice& slice, double factor) {
  const View& view = slice.view;
  for_pieces<Access::write>(slice, [&](const Piece& piece) {
    if (view.dtype == DType::float64 || fits_float32(factor)) {
      return kernels_for(set, view).scale(piece, factor);
    }
    with_format(view.dtype, [&]<class F>(F) {
      for (std::int64_t at = 0; at < piece.bytes; at += sizeof(typename F::Bits)) {
        const auto bits = times_float64<F>(bits_at<F>(piece.data + at), factor);
        std::memcpy(piece.data + at, &bits, sizeof bits);
      }
    });
  });
}

void scale(std::span<const View> views, double factor) {
  if (factor == 1) return;
  const cpu::Kernels& set = cpu::kernels();
  cpu::TaskList(views).backwards(
      [&](std::size_t, const cpu::Slice& slice) { cpu::scale_slice(set, slice, factor); });
}

void clamp(std::span<const View> views, double limit) {
  if (limit == kInfinity) return;
  const cpu::Kernels& set = cpu::kernels();
  cpu::TaskList(views).backwards([&](std::size_t, const cpu::Slice& slice) {
    const std::uint64_t bits = with_format(
        slice.view.dtype, [&]<class F>(F) { return std::uint64_t{limit_bits<F>(limit)}; });
    cpu::for_pieces<Access::write>(
        slice, [&](const Piece& piece) { cpu::kernels_for(set, slice.view).clamp(piece, bits); });
  });
}

}  // namespace gradclip
