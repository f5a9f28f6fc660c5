// The test is that of OLMo-core's skip-step optimizer. Here a skipped norm stays out of the window,
// where it would widen the deviation and hide the next spike.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/require.hpp"
#include "gradclip/rules.hpp"
#include "rules/usable.hpp"

namespace gradclip {
namespace {

// Norms that hardly vary would make a spike of any ripple.
constexpr double kLeastRelativeDeviation = 0.01;

// The step count, the skips in a row, the least norm among those, and the window.
std::size_t spike_state_size(std::int64_t window) {
  require(window >= 2 && window <= 1'000'000,
          "SkipSpikes: window must lie between 2 and 1,000,000");
  return window + 3;
}

}  // namespace

SkipSpikes::SkipSpikes(std::int64_t window, double sigmas, double order)
    : LearningRule(spike_state_size(window)), window_(window), sigmas_(sigmas), order_(order) {
  require(usable(sigmas), "SkipSpikes: sigmas must be positive and finite");
}

std::size_t SkipSpikes::recent_count() const {
  return static_cast<std::size_t>(std::min(steps(), static_cast<double>(window_)));
}

double SkipSpikes::recent_mean() const {
  const auto recent = values().subspan(2, recent_count());
  return std::accumulate(recent.begin(), recent.end(), 0.0) / static_cast<double>(recent.size());
}

double SkipSpikes::threshold() const {
  const auto recent = values().subspan(2, recent_count());
  if (std::ssize(recent) < std::max<std::int64_t>(2, window_ / 2)) return kInfinity;
  const double mean = recent_mean();
  double squares = 0;
  for (const double each : recent) squares += (each - mean) * (each - mean);
  const double deviation = std::sqrt(squares / static_cast<double>(recent.size() - 1));
  return mean + sigmas_ * std::max(deviation, kLeastRelativeDeviation * mean);
}

std::optional<Forecast> SkipSpikes::forecast() const { return Forecast{.skip_above = threshold()}; }

Action SkipSpikes::decide(const Measurements& measured) {
  const double norm = measured.norm;
  if (norm == 0) return {};
  double& skips = values()[0];
  double& least_skipped = values()[1];
  const std::span<double> ring = values().subspan(2);
  if (norm > threshold()) {
    least_skipped = held(skips == 0 ? norm : std::min(least_skipped, norm));
    if (++skips < kLongestSpike) return {.skip = true};
    // The window moves up to the new level, and keeps its shape.
    const double mean = recent_mean();
    for (double& each : ring.first(recent_count())) {
      each = mean > 0 ? held(each / mean * least_skipped) : each;
    }
    skips = 0;
    return {.skip = true};
  }
  skips = 0;
  if (usable(norm)) ring[static_cast<std::size_t>(count_step() - 1) % ring.size()] = norm;
  return {};
}

std::vector<Setting> SkipSpikes::settings() const {
  return {{"window", static_cast<double>(window_), true, true},
          {"sigmas", sigmas_},
          {"norm_type", order_, false, true}};
}

}  // namespace gradclip
