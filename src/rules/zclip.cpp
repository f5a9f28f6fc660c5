// Kumar et al., "ZClip: Adaptive Spike Mitigation for LLM Pre-Training", arXiv 2504.02507.
#include <algorithm>
#include <cmath>

#include "core/forecast.hpp"
#include "core/require.hpp"
#include "gradclip/rules.hpp"
#include "rules/usable.hpp"

namespace gradclip {

namespace {

constexpr double kShareDecay = 0.97;  // So 12 spikes in a row are a lasting rise.

}  // namespace

ZClip::ZClip(const Settings& settings) : LearningRule(3), settings_(settings) {
  require(settings.alpha > 0 && settings.alpha < 1, "ZClip: alpha must lie between 0 and 1");
  require(usable(settings.z_threshold), "ZClip: z_threshold must be positive and finite");
  require(settings.warmup_steps >= 2, "ZClip: warmup_steps must be 2 or more, to give a variance");
  require(settings.max_norm > 0, "ZClip: max_norm must be positive; inf sets no cap");
  require(settings.eps == 0 || usable(settings.eps), "ZClip: eps must be finite, and zero or more");
}

Forecast::ZScore ZClip::curve() const {
  const double threshold = settings_.z_threshold;
  const double deviation = std::sqrt(values()[1]);
  return {threshold, values()[0], deviation + settings_.eps, threshold * threshold * deviation};
}

std::optional<Forecast> ZClip::forecast() const {
  Forecast forecast{settings_.max_norm, settings_.eps};
  if (steps() + 1 > static_cast<double>(settings_.warmup_steps)) forecast.z_score = curve();
  return forecast;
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
  const double spike_limit = limit_for(curve(), norm);
  const bool spike = spike_limit != kInfinity;
  const double alpha = settings_.alpha;
  spike_share_ = kShareDecay * spike_share_ + (spike ? 1 - kShareDecay : 0);
  double kept = spike ? spike_limit : norm;
  if (spike_share_ > kHarmfulShare) kept = std::max(kept, std::min(norm, kLargestRise * mean));
  mean = alpha * mean + (1 - alpha) * kept;
  variance = held(alpha * variance + (1 - alpha) * (kept - mean) * (kept - mean));
  return std::min(spike_limit, settings_.max_norm);
}

Action ZClip::decide(const Measurements& measured) {
  return {.limit = limit(measured.norm), .eps = settings_.eps};
}

Learned ZClip::learned() const {
  Learned result = LearningRule::learned();
  result.extras = {{"spike_share", spike_share_}};
  return result;
}

void ZClip::restore(const Learned& learned) {
  const double spike_share = extra_in(learned, "spike_share");
  LearningRule::restore(learned);
  spike_share_ = spike_share;
}

std::vector<Setting> ZClip::settings() const {
  return {{"alpha", settings_.alpha, false, true},
          {"z_threshold", settings_.z_threshold},
          {"warmup_steps", static_cast<double>(settings_.warmup_steps), true},
          {"max_norm", settings_.max_norm},
          {"norm_type", settings_.order, false, true},
          {"eps", settings_.eps}};
}

}  // namespace gradclip
