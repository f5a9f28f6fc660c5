// Kernels for AVX-512 F, BW, DQ and VL.
#include <immintrin.h>

#include "cpu/kernels.hpp"

namespace gradclip::cpu {
namespace {

struct Avx512 : IsaTypes<64> {
  static bool any(Words x) {
    const auto bits = reinterpret_cast<__m512i>(x);
    return _mm512_test_epi32_mask(bits, bits) != 0;
  }
  static void widen(Floats x, Doubles& low, Doubles& high) {
    low = _mm512_cvtps_pd(_mm512_castps512_ps256(x));
    high = _mm512_cvtps_pd(_mm512_extractf32x8_ps(x, 1));
  }
  static Doubles widen_at(const char* data) {
    return _mm512_cvtps_pd(_mm256_loadu_ps(reinterpret_cast<const float*>(data)));
  }
  static Doubles sqrt(Doubles x) { return _mm512_sqrt_pd(x); }
  static Floats load_float16(const char* data) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(data)));
  }
  static void store_float16(char* data, Floats x) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(data),
                        _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }
};

}  // namespace

constinit const Kernels kAvx512 = KernelSet<Avx512>::table("avx512");

}  // namespace gradclip::cpu
