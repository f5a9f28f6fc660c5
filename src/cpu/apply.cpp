// The writing passes.
#include "cpu/apply.hpp"

#include "core/formats.hpp"
#include "cpu/plan.hpp"
#include "gradclip/cpu.hpp"

namespace gradclip {

using cpu::Access;

void cpu::scale_slice(const Kernels& set, const View& view, std::int64_t begin, std::int64_t end,
                      double factor) {
  for_pieces<Access::write>(view, begin, end, [&](char* data, std::int64_t bytes) {
    if (view.dtype == DType::float64 || fits_float32(factor)) {
      return kernels_for(set, view).scale(data, bytes, factor);
    }
    with_format(view.dtype, [&]<class F>(F) {
      for (std::int64_t at = 0; at < bytes; at += sizeof(typename F::Bits)) {
        const auto bits = times_float64<F>(bits_at<F>(data + at), factor);
        std::memcpy(data + at, &bits, sizeof bits);
      }
    });
  });
}

void scale(std::span<const View> views, double factor) {
  if (factor == 1) return;
  const cpu::Kernels& set = cpu::kernels();
  cpu::Plan(views).backwards([&](std::size_t i, std::int64_t begin, std::int64_t end) {
    cpu::scale_slice(set, views[i], begin, end, factor);
  });
}

void clamp(std::span<const View> views, double limit) {
  if (limit == kInfinity) return;
  const cpu::Kernels& set = cpu::kernels();
  cpu::Plan(views).backwards([&](std::size_t i, std::int64_t begin, std::int64_t end) {
    const std::uint64_t bits = with_format(
        views[i].dtype, [&]<class F>(F) { return std::uint64_t{limit_bits<F>(limit)}; });
    cpu::for_pieces<Access::write>(views[i], begin, end, [&](char* data, std::int64_t bytes) {
      cpu::kernels_for(set, views[i]).clamp(data, bytes, bits);
    });
  });
}

void cpu::touch(std::span<const View> views, bool read, bool rewrite) {
  const Kernels& set = kernels();
  const Plan plan(views);
  const auto read_slice = [&](std::size_t i, std::int64_t begin, std::int64_t end) {
    for_pieces<Access::read>(views[i], begin, end, set.read);
  };
  if (read) {
    plan.on_threads([&](auto tasks) { tasks([&](auto task) { plan.slices(task, read_slice); }); });
  }
  if (!rewrite) return;
  plan.backwards([&](std::size_t i, std::int64_t begin, std::int64_t end) {
    for_pieces<Access::write>(views[i], begin, end, set.rewrite);
  });
}

}  // namespace gradclip
