// What a Forecast gives for a norm. The rules and the CUDA kernels run this same code.
#pragma once

#include "core/decide.hpp"
#include "gradclip/forecast.hpp"

namespace gradclip {

GRADCLIP_SHARED double limit_for(const Forecast::ZScore& curve, double norm) {
  const double z = (norm - curve.mean) / curve.spread;
  return z > curve.threshold ? curve.mean + curve.reach / z : kInfinity;
}

GRADCLIP_SHARED double limit_for(const Forecast::Percentile& curve, double norm) {
  const double below = smaller(larger(norm, curve.least), curve.middle);
  const double above = smaller(larger(norm, curve.middle), curve.most);
  if (curve.share == 0) return below;
#if defined(__CUDA_ARCH__) && defined(__NVCC__)
  const double step = __dmul_rn(curve.share, above - below);  // Never fused with the addition.
#else
  const double step = curve.share * (above - below);
#endif
  return smaller(below + step, above);
}

GRADCLIP_SHARED double limit_for(const Forecast& forecast, double norm) {
  if (!(norm > 0)) return forecast.max_norm;
  const double curves =
      smaller(limit_for(forecast.z_score, norm), limit_for(forecast.percentile, norm));
  return smaller(forecast.max_norm, curves);
}

inline bool may_clip(const Forecast& forecast) {
  return forecast.max_norm < kInfinity || forecast.z_score.threshold < kInfinity ||
         forecast.percentile.least < kInfinity;
}

}  // namespace gradclip
