// Saves or restores the running statistics of one normalization layer, on the CPU or on a GPU.
#pragma once

#include <cstdint>
#include <span>

#include "core/formats.hpp"

namespace gradclip {

// A layer's running statistics. All three are dense and aligned, and lie on one device.
struct Statistics {
  void* mean = nullptr;
  void* variance = nullptr;
  std::int64_t* batches = nullptr;
  std::int64_t channels = 0;
  DType dtype = DType::float32;

  bool operator==(const Statistics&) const = default;
};

// A layer's own statistics, and their last finite values. Both have the same size and dtype.
//
// Several threads can share a layer: each takes every `threads`-th channel, from `thread` on.
struct NormLayer {
  Statistics current;
  Statistics saved;

  // Returns whether this thread's channels have a finite mean and variance.
  [[nodiscard]] GRADCLIP_SHARED bool is_finite(int thread, int threads) const {
    if (current.dtype == DType::float32) return is_finite_as<Float32>(thread, threads);
    if (current.dtype == DType::bfloat16) return is_finite_as<BFloat16>(thread, threads);
    if (current.dtype == DType::float16) return is_finite_as<Float16>(thread, threads);
    return is_finite_as<Float64>(thread, threads);
  }

  // Saves this thread's channels if the whole layer is finite. Otherwise `restore` says whether
  // they get their saved values back.
  GRADCLIP_SHARED void update(bool layer_is_finite, bool restore, int thread, int threads) const {
    if (layer_is_finite) {
      copy(current, saved, thread, threads);
    } else if (restore) {
      copy(saved, current, thread, threads);
    }
  }

 private:
  template <class F>
  [[nodiscard]] GRADCLIP_SHARED bool is_finite_as(int thread, int threads) const {
    const auto* mean = static_cast<const typename F::Bits*>(current.mean);
    const auto* variance = static_cast<const typename F::Bits*>(current.variance);
    typename F::Bits nonfinite = 0;  // The loop has no early exit, so that it is vectorized.
    for (std::int64_t i = thread; i < current.channels; i += threads) {
      nonfinite |= (mean[i] & F::kInf) == F::kInf;
      nonfinite |= (variance[i] & F::kInf) == F::kInf;
    }
    return nonfinite == 0;
  }

  static GRADCLIP_SHARED void copy(const Statistics& from, const Statistics& to, int thread,
                                   int threads) {
    if (thread == 0) *to.batches = *from.batches;
    if (from.dtype == DType::float32) return copy_as<std::uint32_t>(from, to, thread, threads);
    if (from.dtype == DType::float64) return copy_as<std::uint64_t>(from, to, thread, threads);
    copy_as<std::uint16_t>(from, to, thread, threads);
  }

  template <class Bits>
  static GRADCLIP_SHARED void copy_as(Statistics from, Statistics to, int thread, int threads) {
    for (std::int64_t i = thread; i < from.channels; i += threads) {
      static_cast<Bits*>(to.mean)[i] = static_cast<const Bits*>(from.mean)[i];
      static_cast<Bits*>(to.variance)[i] = static_cast<const Bits*>(from.variance)[i];
    }
  }
};

// Saves the statistics of each finite layer in host memory. With `restore`, the other layers get
// their saved statistics back.
void save_statistics(std::span<const NormLayer> layers, bool restore);

}  // namespace gradclip
