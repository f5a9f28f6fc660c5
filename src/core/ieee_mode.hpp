#pragma once

#include <cstdint>

namespace gradclip {

// While it lives, this thread rounds to nearest and keeps subnormals, whatever the program set.
class IeeeMode {
 public:
  IeeeMode() : saved_(get()) {
    if ((saved_ & kModes) != 0) set(saved_ & ~kModes);
  }
  ~IeeeMode() {
    if ((saved_ & kModes) != 0) set(saved_);
  }
  IeeeMode(const IeeeMode&) = delete;
  IeeeMode& operator=(const IeeeMode&) = delete;

 private:
#if defined(__x86_64__)
  using Register = std::uint32_t;
  static constexpr Register kModes = 0xe040;  // MXCSR: FTZ, rounding control, DAZ.
  static Register get() {
    Register value = 0;
    asm volatile("stmxcsr %0" : "=m"(value) : : "memory");
    return value;
  }
  static void set(Register value) { asm volatile("ldmxcsr %0" : : "m"(value) : "memory"); }
#elif defined(__aarch64__)
  using Register = std::uint64_t;
  static constexpr Register kModes = 0x1c80000;  // FPCR: FZ, RMode, FZ16.
  static Register get() {
    Register value = 0;
    asm volatile("mrs %0, fpcr" : "=r"(value) : : "memory");
    return value;
  }
  static void set(Register value) { asm volatile("msr fpcr, %0" : : "r"(value) : "memory"); }
#else
#error "gradclip supports x86-64 and 64-bit Arm"
#endif
  Register saved_;
};

}  // namespace gradclip
