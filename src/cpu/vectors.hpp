// Loads and stores of vectors, on compiler vector extensions. `Isa` supplies the width and six
// operations. Each instruction set defines its Isa in an unnamed namespace, and the kernels call no
// inline function that is not a template on it, so the linker cannot merge one set's code into
// another's.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/formats.hpp"
#include "cpu/stream.hpp"

namespace gradclip::cpu {

// The vector types that an Isa of this width converts between.
template <int Bytes>
struct IsaTypes {
  static constexpr int kBytes = Bytes;
  using Words = typename VectorOf<std::uint32_t, Bytes>::Type;
  using Floats = typename VectorOf<float, Bytes>::Type;
  using Doubles = typename VectorOf<double, Bytes>::Type;
};

template <class Isa>
struct Vectors {
  template <class T>
  using Vector = typename VectorOf<T, Isa::kBytes>::Type;
  using Words = Vector<std::uint32_t>;
  using Floats = Vector<float>;
  using Doubles = Vector<double>;
  // Magnitudes compare as signed integers, for which every set has an instruction.
  template <class F>
  using Lane = std::make_signed_t<typename F::Bits>;

  static Words load(const char* data) {
    Words words;
    __builtin_memcpy(&words, data, sizeof words);
    return words;
  }
  static void store(char* data, Words words) { __builtin_memcpy(data, &words, sizeof words); }

  // One vector of a half type, as two of float32, in an order that `store_halves` undoes.
  template <class F>
  static void load_halves(const char* data, Floats& first, Floats& second) {
    if constexpr (std::is_same_v<F, BFloat16>) {
      first = reinterpret_cast<Floats>(load(data) << 16);
      second = reinterpret_cast<Floats>(load(data) & 0xffff0000);
    } else {
      first = Isa::load_float16(data);
      second = Isa::load_float16(data + Isa::kBytes / 2);
    }
  }

  // A NaN here has its low 16 bits clear, so bfloat16's rounding cannot carry out of it.
  template <class F>
  static void store_halves(char* data, Floats first, Floats second) {
    if constexpr (std::is_same_v<F, BFloat16>) {
      const auto round = [](Words bits) { return bits + 0x7fff + (bits >> 16 & 1); };
      store(data, round(reinterpret_cast<Words>(first)) >> 16 |
                      (round(reinterpret_cast<Words>(second)) & 0xffff0000));
    } else {
      Isa::store_float16(data, first);
      Isa::store_float16(data + Isa::kBytes / 2, second);
    }
  }

  template <class F>
  static Vector<Lane<F>> magnitudes(Words words) {
    return reinterpret_cast<Vector<Lane<F>>>(words) & static_cast<Lane<F>>(F::kAbs);
  }
};

}  // namespace gradclip::cpu
