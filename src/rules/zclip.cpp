// Kumar et al., "ZClip: Adaptive Spike Mitigation for LLM Pre-Training", arXiv 2504.02507.
#include <algorithm>
#include <cmath>

#include "core/forecast.hpp"
#include "core/require.hpp"
#include "gradclip/rules.hpp"
#include "rules/by_name.hpp"
#include "rules/learning.hpp"

namespace gradclip {

namespace {

// With this decay of `spike_share_`, 12 spikes in a row count as a lasting rise.
constexpr double kShareDecay = 0.97;

}  // namespace

ZClip::ZClip(const Settings& settings) : LearningRule(3), settings_(settings) {
  require(settings.alpha > 0 && settings.alpha < 1, "ZClip's alpha must lie between 0 and 1.");
  require(is_usable(settings.z_threshold), "ZClip's z_threshold must be positive and finite.");
  require(settings.warmup_steps >= 2,
          "ZClip's warmup_steps must be 2 or more, to give a variance.");
  require(settings.max_norm > 0, "ZClip's max_norm must be positive. For no cap, pass infinity.");
  require(settings.eps == 0 || is_usable(settings.eps),
          "ZClip's eps must be finite, and zero or more.");
}

std::shared_ptr<Rule> ZClip::make(const SettingsByName& settings) {
  return std::make_shared<ZClip>(Settings{.alpha = number_setting(settings, "alpha"),
                                          .z_threshold = number_setting(settings, "z_threshold"),
                                          .warmup_steps = count_setting(settings, "warmup_steps"),
                                          .max_norm = number_setting(settings, "max_norm"),
                                          .eps = number_setting(settings, "eps"),
                                          .order = number_setting(settings, "norm_type")});
}

Forecast::ZScore ZClip::curve() const {
  const double threshold = settings_.z_threshold;
  const double deviation = std::sqrt(values()[1]);
  return {.threshold = threshold,
          .mean = values()[0],
          .spread = deviation + settings_.eps,
          .reach = threshold * threshold * deviation};
}

std::optional<Forecast> ZClip::forecast() const {
  Forecast forecast{.max_norm = settings_.max_norm, .eps = settings_.eps};
  if (steps() + 1 > static_cast<double>(settings_.warmup_steps)) forecast.z_score = curve();
  return forecast;
}

double ZClip::limit(double norm) {
  if (!is_usable(norm)) return settings_.max_norm;
  double& mean = values()[0];
  double& variance = values()[1];
  if (count_step() <= static_cast<double>(settings_.warmup_steps)) {
    // During the warm-up these are the plain mean and variance of the norms so far.
    const double distance = norm - mean;
    mean += distance / steps();
    variance = storable(variance + (distance * (norm - mean) - variance) / steps());
    return settings_.max_norm;
  }
  const double spike_limit = limit_for(curve(), norm);
  const bool is_spike = spike_limit != kInfinity;
  const double alpha = settings_.alpha;
  double learned_norm = norm;
  spike_share_ *= kShareDecay;
  if (is_spike) {
    learned_norm = spike_limit;
    spike_share_ += 1 - kShareDecay;
  }
  if (spike_share_ > kHarmfulShare) {
    learned_norm = std::max(learned_norm, std::min(norm, kLargestRise * mean));
  }
  mean = alpha * mean + (1 - alpha) * learned_norm;
  const double distance = learned_norm - mean;
  variance = storable(alpha * variance + (1 - alpha) * distance * distance);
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
  return {
      {.name = "alpha", .value = settings_.alpha, .shapes_state = true},
      {.name = "z_threshold", .value = settings_.z_threshold},
      {.name = "warmup_steps", .value = static_cast<double>(settings_.warmup_steps), .whole = true},
      {.name = "max_norm", .value = settings_.max_norm},
      {.name = "norm_type", .value = settings_.order, .shapes_state = true},
      {.name = "eps", .value = settings_.eps}};
}

}  // namespace gradclip
