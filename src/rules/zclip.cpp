// Kumar et al., "ZClip: Adaptive Spike Mitigation for LLM Pre-Training", arXiv 2504.02507.
#include <algorithm>
#include <cmath>

#include "core/require.hpp"
#include "gradclip/rules.hpp"
#include "rules/usable.hpp"

namespace gradclip {

ZClip::ZClip(const Settings& settings) : RuleState(3), settings_(settings) {
  require(settings.alpha > 0 && settings.alpha < 1, "ZClip: alpha must lie between 0 and 1");
  require(usable(settings.z_threshold), "ZClip: z_threshold must be positive and finite");
  require(settings.warmup_steps >= 2, "ZClip: warmup_steps must be 2 or more, to give a variance");
  require(settings.max_norm > 0, "ZClip: max_norm must be positive; inf sets no cap");
  require(settings.eps == 0 || usable(settings.eps), "ZClip: eps must be finite, and zero or more");
}

double ZClip::limit(double norm) {
  if (!usable(norm)) return settings_.max_norm;
  double& mean = values()[0];
  double& variance = values()[1];
  if (count_step() <= static_cast<double>(settings_.warmup_steps)) {
    // The plain mean and variance of the warm-up norms, updated one norm at a time.
    const double distance = norm - mean;
    mean += distance / steps();
    variance = held(variance + (distance * (norm - mean) - variance) / steps());
    return settings_.max_norm;
  }
  const double threshold = settings_.z_threshold;
  const double deviation = std::sqrt(variance);
  const double z = (norm - mean) / (deviation + settings_.eps);
  const bool spike = z > threshold;
  const double kept = spike ? mean + threshold * threshold * deviation / z : norm;
  const double alpha = settings_.alpha;
  mean = alpha * mean + (1 - alpha) * kept;
  variance = held(alpha * variance + (1 - alpha) * (kept - mean) * (kept - mean));
  return spike ? std::min(kept, settings_.max_norm) : settings_.max_norm;
}

}  // namespace gradclip
