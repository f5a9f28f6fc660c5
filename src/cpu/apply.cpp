// The writing passes.
#include "cpu/apply.hpp"

#include "core/formats.hpp"
#include "cpu/stream.hpp"
#include "cpu/task_list.hpp"
#include "gradclip/cpu.hpp"

namespace gradclip {
namespace {

using cpu::Access;
using cpu::Piece;

// Multiplies float32 elements that have gaps between them. Doing that in place is faster than
// gathering them for a vector kernel and scattering them again.
void scale_spaced_floats(const cpu::Slice& slice, float factor) {
  const std::int64_t step = slice.view.dims[0].step * size_of(DType::float32);
  const std::int64_t ahead = cpu::reach_ahead(slice.view);
  for_runs(
      slice.view, slice.begin, slice.end,
      [=, data = static_cast<char*>(slice.view.data)](std::int64_t offset, std::int64_t count) {
        char* at = data + offset * size_of(DType::float32);
#pragma GCC unroll 4
        for (; count > 0; --count, at += step) {
          cpu::prefetch(at, ahead);
          const float product = Float32::decode(cpu::bits_at<Float32>(at)) * factor;
          std::memcpy(at, &product, sizeof product);
        }
      });
}

}  // namespace

void cpu::scale_piece(const Kernels& set, DType dtype, const Piece& piece, double factor) {
  const FormatKernels& kernels = set.formats[static_cast<int>(dtype)];
  if (dtype == DType::float64 || fits_float32(factor)) return kernels.scale(piece, factor);
  // Rounding to bfloat16 needs a NaN whose low bits are clear, and the factor's may not be.
  if (std::isnan(factor)) return kernels.scale(piece, NAN);
  with_format(dtype, [&]<class F>(F) {
    for (std::int64_t at = 0; at < piece.bytes; at += sizeof(typename F::Bits)) {
      const auto bits = times_float64<F>(bits_at<F>(piece.data + at), factor);
      std::memcpy(piece.data + at, &bits, sizeof bits);
    }
  });
}

void cpu::scale_slice(const Kernels& set, const Slice& slice, double factor) {
  const View& view = slice.view;
  if (!view.dims.empty() && view.dims[0].step > 1 && view.dtype == DType::float32 &&
      fits_float32(factor)) {
    return scale_spaced_floats(slice, static_cast<float>(factor));
  }
  for_pieces<Access::write>(
      slice, [&](const Piece& piece) { scale_piece(set, view.dtype, piece, factor); });
}

std::uint64_t cpu::limit_bits_for(DType dtype, double limit) {
  return with_format(dtype, [&]<class F>(F) { return std::uint64_t{limit_bits<F>(limit)}; });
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
    const std::uint64_t bits = cpu::limit_bits_for(slice.view.dtype, limit);
    cpu::for_pieces<Access::write>(
        slice, [&](const Piece& piece) { cpu::kernels_for(set, slice.view).clamp(piece, bits); });
  });
}

}  // namespace gradclip
