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
  static Doubles sqrt(Doubles x) { return _mm256_sqrt_pd(x); }
  static Floats load_float16(const char* data) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(data)));
  }
  static void store_float16(char* data, Floats x) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(data),
                     _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }
};

}  // namespace

constinit const Kernels kAvx2 = KernelSet<Avx2>::table("avx2");

}  // namespace gradclip::cpu
