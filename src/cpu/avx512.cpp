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
  static void from_float16(Words x, Floats& first, Floats& second) {
    const auto bits = reinterpret_cast<__m512i>(x);
    first = _mm512_cvtph_ps(_mm512_castsi512_si256(bits));
    second = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(bits, 1));
  }
  static Words to_float16(Floats first, Floats second) {
    const __m256i low = _mm512_cvtps_ph(first, _MM_FROUND_TO_NEAREST_INT);
    const __m256i high = _mm512_cvtps_ph(second, _MM_FROUND_TO_NEAREST_INT);
    return reinterpret_cast<Words>(_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1));
  }
};

}  // namespace

constinit const Kernels kAvx512 = KernelSet<Avx512>::table("avx512");

}  // namespace gradclip::cpu
