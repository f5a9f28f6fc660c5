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
// Chosen on recorded runs, and on drawn norms with heavy tails or two levels.
constexpr double kLeastRatio = 2.3;
constexpr double kFading = 0.9985;
// Faster, so that spikes which come a hundred steps apart do not keep each other ordinary.
constexpr double kFadingOfHighest = 0.99;

double mean_of(const std::vector<double>& norms) {
  return std::accumulate(norms.begin(), norms.end(), 0.0) / static_cast<double>(norms.size());
}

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

bool SkipSpikes::has_started() const {
  return steps() >= static_cast<double>(std::max<std::int64_t>(2, window_ / 2));
}

// A spike from before the rule had started would hide others, so it counts as less.
std::vector<double> SkipSpikes::recent() const {
  const auto count = static_cast<std::size_t>(std::min(steps(), static_cast<double>(window_)));
  std::vector<double> norms;
  for (const double norm : values().subspan(2, count)) {
    norms.push_back(ordinary_ > 0 ? std::min(norm, kLeastRatio * ordinary_) : norm);
  }
  return norms;
}

double SkipSpikes::threshold() const {
  if (!has_started()) return kInfinity;
  const std::vector<double> norms = recent();
  const double mean = mean_of(norms);
  double squares = 0;
  for (const double each : norms) squares += (each - mean) * (each - mean);
  const double deviation = std::sqrt(squares / static_cast<double>(norms.size() - 1));
  return std::max(mean + sigmas_ * std::max(deviation, kLeastRelativeDeviation * mean),
                  kLeastRatio * ordinary_);
}

std::optional<Forecast> SkipSpikes::forecast() const { return Forecast{.skip_above = threshold()}; }

void SkipSpikes::raise_levels(double norm) {
  ordinary_ = std::max(ordinary_, std::min(highest_, norm));
  highest_ = std::max(highest_, norm);
}

void SkipSpikes::note_spike(double norm) {
  double& skips = values()[0];
  double& least_skipped = values()[1];
  // A level that was ordinary once has come back, as hard batches do among solved ones.
  if (norm <= held(kLeastRatio * highest_ever_)) raise_levels(std::min(norm, highest_ever_));
  least_skipped = held(skips == 0 ? norm : std::min(least_skipped, norm));
  if (++skips < kLongestSpike) return;
  // The window moves up to the new level, and keeps its shape.
  const std::vector<double> norms = recent();
  const double mean = mean_of(norms);
  for (std::size_t i = 0; mean > 0 && i < norms.size(); ++i) {
    values()[2 + i] = held(norms[i] / mean * least_skipped);
  }
  highest_ = ordinary_ = std::max(ordinary_, least_skipped);
  skips = 0;
}

Action SkipSpikes::decide(const Measurements& measured) {
  const double norm = measured.norm;
  if (norm == 0) return {};
  if (norm > threshold()) {
    note_spike(norm);
    return {.skip = true};
  }
  values()[0] = 0;
  if (!usable(norm)) return {};
  if (has_started()) highest_ever_ = std::max(highest_ever_, norm);
  highest_ *= kFadingOfHighest;
  ordinary_ *= kFading;
  // A run's very first norms are often far above all later ones.
  if (4 * steps() >= static_cast<double>(window_)) raise_levels(norm);
  values()[2 + static_cast<std::size_t>(count_step() - 1) % window_] = norm;
  return {};
}

Learned SkipSpikes::learned() const {
  Learned result = LearningRule::learned();
  result.extras = {{"highest", highest_}, {"ordinary", ordinary_}, {"highest_ever", highest_ever_}};
  return result;
}

// A state without the levels builds them up anew, so that its next decision is the one it would
// have made. Its window tells what has once been ordinary.
void SkipSpikes::restore(const Learned& learned) {
  SkipSpikes next = *this;
  next.LearningRule::restore(learned);
  std::vector<double> largest(next.values().begin() + 2, next.values().end());
  std::ranges::nth_element(largest, largest.begin() + 1, std::greater{});
  next.highest_ = extra_in(learned, "highest");
  next.ordinary_ = extra_in(learned, "ordinary");
  next.highest_ever_ = extra_in(learned, "highest_ever", largest[1]);
  *this = std::move(next);
}

std::vector<Setting> SkipSpikes::settings() const {
  return {{"window", static_cast<double>(window_), true, true},
          {"sigmas", sigmas_},
          {"norm_type", order_, false, true}};
}

}  // namespace gradclip
