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
  static Doubles sqrt(Doubles x) { return Doubles{__builtin_sqrt(x[0]), __builtin_sqrt(x[1])}; }
  static Floats load_float16(const char* data) {
    Float16::Bits bits[4];
    __builtin_memcpy(bits, data, sizeof bits);
    const auto value = [&](int i) { return Float16::decode(bits[i]); };
    return Floats{value(0), value(1), value(2), value(3)};
  }
  static void store_float16(char* data, Floats x) {
    Float16::Bits bits[4];
    for (int i = 0; i < 4; ++i) bits[i] = Float16::encode(x[i]);
    __builtin_memcpy(data, bits, sizeof bits);
  }
};

}  // namespace

constinit const Kernels kBaseline = KernelSet<Baseline>::table("baseline");

}  // namespace gradclip::cpu
