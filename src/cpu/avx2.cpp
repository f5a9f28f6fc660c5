// Kernels for AVX2 with FMA and F16C.
#include <immintrin.h>

#include "cpu/kernels.hpp"

namespace gradclip::cpu {
namespace {

struct Avx2 : IsaTypes<32> {
  static bool any(Words x) {
    const auto bits = reinterpret_cast<__m256i>(x);
    return _mm256_testz_si256(bits, bits) == 0;
  }
  static void widen(Floats x, Doubles& low, Doubles& high) {
    low = _mm256_cvtps_pd(_mm256_castps256_ps128(x));
    high = _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1));
  }
  static Doubles widen_at(const char* data) {
    return _mm256_cvtps_pd(_mm_loadu_ps(reinterpret_cast<const float*>(data)));
  }
  static void from_float16(Words x, Floats& first, Floats& second) {
    const auto bits = reinterpret_cast<__m256i>(x);
    first = _mm256_cvtph_ps(_mm256_castsi256_si128(bits));
    second = _mm256_cvtph_ps(_mm256_extracti128_si256(bits, 1));
  }
  static Words to_float16(Floats first, Floats second) {
    return reinterpret_cast<Words>(
        _mm256_set_m128i(_mm256_cvtps_ph(second, _MM_FROUND_TO_NEAREST_INT),
                         _mm256_cvtps_ph(first, _MM_FROUND_TO_NEAREST_INT)));
  }
};

}  // namespace

constinit const Kernels kAvx2 = KernelSet<Avx2>::table("avx2");

}  // namespace gradclip::cpu
