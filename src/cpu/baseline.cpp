// Kernels for any processor.
#include "cpu/kernels.hpp"

namespace gradclip::cpu {
namespace {

struct Baseline : IsaTypes<16> {
  static bool any(Words x) { return (x[0] | x[1] | x[2] | x[3]) != 0; }
  static void widen(Floats x, Doubles& low, Doubles& high) {
    low = Doubles{x[0], x[1]};
    high = Doubles{x[2], x[3]};
  }
  static Doubles widen_at(const char* data) {
    float x[2];
    __builtin_memcpy(x, data, sizeof x);
    return Doubles{x[0], x[1]};
  }
  static void from_float16(Words x, Floats& first, Floats& second) {
    const auto low = [&](int i) { return Float16::decode(x[i] & 0xffff); };
    const auto high = [&](int i) { return Float16::decode(x[i] >> 16); };
    first = Floats{low(0), low(1), low(2), low(3)};
    second = Floats{high(0), high(1), high(2), high(3)};
  }
  static Words to_float16(Floats first, Floats second) {
    const auto pair = [&](int i) {
      return Float16::encode(first[i]) | std::uint32_t{Float16::encode(second[i])} << 16;
    };
    return Words{pair(0), pair(1), pair(2), pair(3)};
  }
};

}  // namespace

constinit const Kernels kBaseline = KernelSet<Baseline>::table("baseline");

}  // namespace gradclip::cpu
