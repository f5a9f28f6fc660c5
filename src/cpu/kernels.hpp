// The table of kernels for one instruction set, and all kernels but the sums.
#pragma once

#include "cpu/powers.hpp"
#include "cpu/stream.hpp"
#include "cpu/sums.hpp"
#include "cpu/vectors.hpp"

namespace gradclip::cpu {

template <class Isa>
struct KernelSet {
  static constexpr std::int64_t kBytes = Isa::kBytes;
  using V = Vectors<Isa>;
  using Words = typename V::Words;
  using Floats = typename V::Floats;
  using Doubles = typename V::Doubles;
  template <class F>
  using Lane = typename V::template Lane<F>;

  template <class F>
  static auto magnitudes_at(const char* data) {
    return V::template magnitudes<F>(V::load(data));
  }

  template <class F>
  static Range range(const Piece& piece) {
    Lane<F> first;
    __builtin_memcpy(&first, piece.data, sizeof first);
    const auto pad = reinterpret_cast<Words>(typename V::template Vector<Lane<F>>{} + first);
    auto least = V::template magnitudes<F>(pad);
    auto greatest = least;
    stream<Access::read>(piece, 0, piece.bytes, pad, [&](const char* at, auto count) {
      for (int i = 0; i < count; ++i) {
        const auto x = magnitudes_at<F>(at + i * kBytes);
        least = x < least ? x : least;
        greatest = x > greatest ? x : greatest;
      }
    });
    Lane<F> low = least[0];
    Lane<F> high = greatest[0];
    for (int i = 1; i < 8 * kBytes / F::kWidth; ++i) {
      low = least[i] < low ? least[i] : low;
      high = greatest[i] > high ? greatest[i] : high;
    }
    return {static_cast<std::uint64_t>(low), static_cast<std::uint64_t>(high)};
  }

  // A piece has too few vectors to overflow a lane's count.
  template <class F>
  static std::int64_t count_nonzero(const Piece& piece) {
    typename V::template Vector<Lane<F>> counts{};
    stream<Access::read>(piece, 0, piece.bytes, Words{}, [&](const char* at, auto count) {
      // A comparison gives -1 where it is true.
      for (int i = 0; i < count; ++i) counts -= magnitudes_at<F>(at + i * kBytes) > 0;
    });
    std::int64_t total = 0;
    for (int i = 0; i < 8 * kBytes / F::kWidth; ++i) total += counts[i];
    return total;
  }

  template <class F>
  static void scale(const Piece& piece, double factor) {
    const auto narrow = static_cast<float>(factor);
    stream<Access::write>(piece, 0, piece.bytes, Words{}, [&](char* at, auto count) {
      for (int i = 0; i < count; ++i, at += kBytes) {
        if constexpr (F::kWidth == 64) {
          V::store(at, reinterpret_cast<Words>(reinterpret_cast<Doubles>(V::load(at)) * factor));
        } else if constexpr (F::kWidth == 32) {
          V::store(at, reinterpret_cast<Words>(reinterpret_cast<Floats>(V::load(at)) * narrow));
        } else {
          Floats first;
          Floats second;
          V::template load_halves<F>(at, first, second);
          V::template store_halves<F>(at, first * narrow, second * narrow);
        }
      }
    });
  }

  // Works on bits alone. Memory is only read until an element above the limit turns up.
  template <class F>
  static void clamp(const Piece& piece, std::uint64_t limit_bits) {
    const auto limit = static_cast<Lane<F>>(limit_bits);
    constexpr auto kInf = static_cast<Lane<F>>(F::kInf);
    stream<Access::write>(piece, 0, piece.bytes, Words{}, [&](char* at, auto count) {
      auto greatest = magnitudes_at<F>(at);
      for (int i = 1; i < count; ++i) {
        const auto x = magnitudes_at<F>(at + i * kBytes);
        greatest = x > greatest ? x : greatest;
      }
      if (!Isa::any(reinterpret_cast<Words>(greatest > limit))) return;
      for (int i = 0; i < count; ++i) {
        const Words words = V::load(at + i * kBytes);
        const auto x = V::template magnitudes<F>(words);
        const auto held = x < limit ? x : limit;
        V::store(at + i * kBytes, words ^ reinterpret_cast<Words>(x ^ (x > kInf ? x : held)));
      }
    });
  }

  template <class F>
  static constexpr decltype(FormatKernels::sum_powers) sum_powers() {
    if constexpr (F::kWidth == 64) {
      return nullptr;
    } else {
      return PowerSum<Isa, F>::of;
    }
  }

  template <class F>
  static constexpr FormatKernels kFor = {
      Sum<Isa, F, 1>::of, Sum<Isa, F, 2>::of, sum_powers<F>(), count_nonzero<F>,
      range<F>,           scale<F>,           clamp<F>};

  static constexpr Kernels table(const char* name) {
    return {name, {kFor<Float32>, kFor<BFloat16>, kFor<Float16>, kFor<Float64>}};
  }
};

}  // namespace gradclip::cpu
