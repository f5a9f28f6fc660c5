// Kernels for 64-bit Arm.
#include <arm_neon.h>

#include "cpu/kernels.hpp"

namespace gradclip::cpu {
namespace {

struct Neon : IsaTypes<16> {
  static bool any(Words x) { return vmaxvq_u32(x) != 0; }
  static void widen(Floats x, Doubles& low, Doubles& high) {
    low = vcvt_f64_f32(vget_low_f32(x));
    high = vcvt_high_f64_f32(x);
  }
  static Doubles widen_at(const char* data) {
    return vcvt_f64_f32(vreinterpret_f32_u8(vld1_u8(reinterpret_cast<const std::uint8_t*>(data))));
  }
  static Doubles sqrt(Doubles x) { return vsqrtq_f64(x); }
  static Floats load_float16(const char* data) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(reinterpret_cast<const std::uint8_t*>(data))));
  }
  static void store_float16(char* data, Floats x) {
    vst1_u8(reinterpret_cast<std::uint8_t*>(data), vreinterpret_u8_f16(vcvt_f16_f32(x)));
  }
};

}  // namespace

constinit const Kernels kNeon = KernelSet<Neon>::table("neon");

}  // namespace gradclip::cpu
