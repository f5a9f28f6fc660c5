// The one source of all CPU kernels, on compiler vector extensions. `Isa` supplies the vector types
// and five operations. Each instruction set defines its Isa in an unnamed namespace, and nothing
// here calls an inline function that is not a template on it, so the linker cannot merge one
// set's code into another's.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/formats.hpp"
#include "cpu/table.hpp"

namespace gradclip::cpu {

template <class T, int Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using): GCC needs it.
};

template <class Isa>
struct KernelSet {
  static constexpr std::int64_t kBytes = Isa::kBytes;
  static constexpr std::int64_t kStride = 4 * kBytes;  // Bytes a loop iteration.
  static constexpr std::int64_t kBlock = 4096;         // Bytes summed before lanes start afresh.
  static constexpr std::int64_t kAhead = 4096;         // Prefetch distance.
  template <class T>
  using Vector = typename VectorOf<T, kBytes>::Type;
  using Words = Vector<std::uint32_t>;
  using Floats = Vector<float>;
  using Doubles = Vector<double>;
  // Magnitudes compare as signed integers, for which every set has an instruction.
  template <class F>
  using Lane = std::make_signed_t<typename F::Bits>;

  static Words load(const char* data) {
    Words words;
    __builtin_memcpy(&words, data, kBytes);
    return words;
  }
  static void store(char* data, Words words) { __builtin_memcpy(data, &words, kBytes); }

  // Calls `body` on each kStride bytes. The last few bytes go through a padded copy.
  template <class Char, class Body>
  [[gnu::always_inline]] static void stream(Char* data, std::int64_t bytes, Words pad, Body body) {
    for (; bytes >= kStride; bytes -= kStride, data += kStride) {
      for (std::int64_t line = 0; line < kStride; line += 64) {
        __builtin_prefetch(data + kAhead + line);
      }
      body(data);
    }
    if (bytes == 0) return;
    Words copy[4] = {pad, pad, pad, pad};
    __builtin_memcpy(copy, data, bytes);
    body(reinterpret_cast<char*>(copy));
    if constexpr (!std::is_const_v<Char>) __builtin_memcpy(data, copy, bytes);
  }

  template <class F>
  static void unpack(Words words, Floats& first, Floats& second) {
    if constexpr (std::is_same_v<F, BFloat16>) {
      first = reinterpret_cast<Floats>(words << 16);
      second = reinterpret_cast<Floats>(words & 0xffff0000);
    } else {
      Isa::from_float16(words, first, second);
    }
  }

  // A NaN here has its low 16 bits clear, so bfloat16's rounding cannot carry out of it.
  template <class F>
  static Words pack(Floats first, Floats second) {
    if constexpr (std::is_same_v<F, BFloat16>) {
      const auto round = [](Words bits) { return bits + 0x7fff + (bits >> 16 & 1); };
      return round(reinterpret_cast<Words>(first)) >> 16 |
             (round(reinterpret_cast<Words>(second)) & 0xffff0000);
    } else {
      return Isa::to_float16(first, second);
    }
  }

  template <class F>
  static Vector<Lane<F>> magnitudes(Words words) {
    return reinterpret_cast<Vector<Lane<F>>>(words) & static_cast<Lane<F>>(F::kAbs);
  }

  // The sum of |x|^Power in float64. No term is negative, and each passes through fewer than 512
  // roundings: at most 128 in its lane, 3 + 16 to join lanes and blocks, 8 across the vector, and
  // its own square if it is a float64. So the relative error is below 2^-44.
  template <class F, int Power>
  static double sum(const char* data, std::int64_t bytes) {
    // Order 1 multiplies by a one that the compiler cannot see. On AMD cores the conversions keep
    // the adders busy, while the multiply-add units would stand idle.
    Doubles one = Doubles{} + 1;
    asm("" : "+m"(one));
    Doubles total{};
    for (std::int64_t done = 0; done < bytes; done += kBlock) {
      Doubles lanes[8] = {};
      const auto add = [&](int lane, Doubles x) { lanes[lane] += x * (Power == 2 ? x : one); };
      const auto add_floats = [&](int lane, Floats x) {
        Doubles low;
        Doubles high;
        Isa::widen(x, low, high);
        add(lane % 8, low);
        add(lane % 8 + 1, high);
      };
      const std::int64_t count = bytes - done < kBlock ? bytes - done : kBlock;
      stream(
          data + done, count, Words{}, [&](const char* at) __attribute__((always_inline)) {
#pragma GCC unroll 4
            for (int i = 0; i < 4; ++i) {
              Words words = load(at + i * kBytes);
              if constexpr (Power == 1) words = reinterpret_cast<Words>(magnitudes<F>(words));
              if constexpr (F::kWidth == 64) {
                add(i, reinterpret_cast<Doubles>(words));
              } else if constexpr (F::kWidth == 32 && Power == 2) {
                add(2 * i, Isa::widen_at(at + i * kBytes));
                add(2 * i + 1, Isa::widen_at(at + i * kBytes + kBytes / 2));
              } else if constexpr (F::kWidth == 32) {
                add_floats(2 * i, reinterpret_cast<Floats>(words));
              } else {
                Floats first;
                Floats second;
                unpack<F>(words, first, second);
                add_floats(4 * i, first);
                add_floats(4 * i + 2, second);
              }
            }
          });
      total += ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) +
               ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
    }
    double result = 0;
    for (int i = 0; i < kBytes / 8; ++i) result += total[i];
    return result;
  }

  template <class F>
  static Range range(const char* data, std::int64_t bytes) {
    Lane<F> first;
    __builtin_memcpy(&first, data, sizeof first);
    const auto pad = reinterpret_cast<Words>(Vector<Lane<F>>{} + first);
    auto least = magnitudes<F>(pad);
    auto greatest = least;
    stream(data, bytes, pad, [&](const char* at) {
      for (int i = 0; i < 4; ++i) {
        const auto x = magnitudes<F>(load(at + i * kBytes));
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

  template <class F>
  static void scale(char* data, std::int64_t bytes, double factor) {
    const auto narrow = static_cast<float>(factor);
    stream(data, bytes, Words{}, [&](char* at) {
      for (int i = 0; i < 4; ++i) {
        Words words = load(at + i * kBytes);
        if constexpr (F::kWidth == 64) {
          words = reinterpret_cast<Words>(reinterpret_cast<Doubles>(words) * factor);
        } else if constexpr (F::kWidth == 32) {
          words = reinterpret_cast<Words>(reinterpret_cast<Floats>(words) * narrow);
        } else {
          Floats first;
          Floats second;
          unpack<F>(words, first, second);
          words = pack<F>(first * narrow, second * narrow);
        }
        store(at + i * kBytes, words);
      }
    });
  }

  // Works on bits alone. Memory is only read until an element above the limit turns up.
  template <class F>
  static void clamp(char* data, std::int64_t bytes, std::uint64_t limit_bits) {
    const auto limit = static_cast<Lane<F>>(limit_bits);
    constexpr auto kInf = static_cast<Lane<F>>(F::kInf);
    stream(data, bytes, Words{}, [&](char* at) {
      auto greatest = magnitudes<F>(load(at));
      for (int i = 1; i < 4; ++i) {
        const auto x = magnitudes<F>(load(at + i * kBytes));
        greatest = x > greatest ? x : greatest;
      }
      if (!Isa::any(reinterpret_cast<Words>(greatest > limit))) return;
      for (int i = 0; i < 4; ++i) {
        const Words words = load(at + i * kBytes);
        const auto x = magnitudes<F>(words);
        const auto held = x < limit ? x : limit;
        store(at + i * kBytes, words ^ reinterpret_cast<Words>(x ^ (x > kInf ? x : held)));
      }
    });
  }

  static std::uint64_t read(const char* data, std::int64_t bytes) {
    Words seen{};
    stream(data, bytes, Words{}, [&](const char* at) {
      for (int i = 0; i < 4; ++i) seen |= load(at + i * kBytes);
    });
    return Isa::any(seen) ? 1 : 0;
  }

  static void rewrite(char* data, std::int64_t bytes) {
    stream(data, bytes, Words{}, [&](char* at) {
      for (int i = 0; i < 4; ++i) store(at + i * kBytes, load(at + i * kBytes) ^ 0x80000000);
    });
  }

  template <class F>
  static constexpr FormatKernels kFor = {sum<F, 1>, sum<F, 2>, range<F>, scale<F>, clamp<F>};

  static constexpr Kernels table(const char* name) {
    return {name, {kFor<Float32>, kFor<BFloat16>, kFor<Float16>, kFor<Float64>}, read, rewrite};
  }
};

// The vector types that an Isa of this width converts between.
template <int Bytes>
struct IsaTypes {
  static constexpr int kBytes = Bytes;
  using Words = typename VectorOf<std::uint32_t, Bytes>::Type;
  using Floats = typename VectorOf<float, Bytes>::Type;
  using Doubles = typename VectorOf<double, Bytes>::Type;
};

}  // namespace gradclip::cpu
