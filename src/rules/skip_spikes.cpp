// The test is that of OLMo-core's skip-step optimizer. Here a skipped norm stays out of the window,
// where it would widen the deviation and hide the next spike.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/require.hpp"
#include "gradclip/rules.hpp"
#include "rules/by_name.hpp"
#include "rules/learning.hpp"

namespace gradclip {
namespace {

// The deviation counts as at least this share of the mean. Otherwise any ripple would be a spike in
// a run whose norms hardly vary.
constexpr double kLeastRelativeDeviation = 0.01;
// A spike is at least `kLeastRatio` times the ordinary level, which fades by `kFading` in each
// step. Both were chosen on recorded runs, and on drawn norms with heavy tails or two levels.
constexpr double kLeastRatio = 2.3;
constexpr double kFading = 0.9985;
// The highest norm fades faster, so that spikes a hundred steps apart do not become ordinary.
constexpr double kFadingOfHighest = 0.99;
// The number of skipped norms that the rule remembers. It is enough to find eight similar norms
// even if the skipped norms are widely spread.
constexpr std::size_t kRememberedSkips = 32;

// The places in `values()`. The window is a ring buffer, and takes up the rest.
constexpr std::size_t kSkipsInARow = 0;
constexpr std::size_t kLeastSkipped = 1;  // The least norm among those skips.
constexpr std::size_t kWindowBegin = 2;

// Returns the name in `Learned::extras` of one of the remembered norms.
std::string skipped_key(std::size_t index) { return "skipped_" + std::to_string(index); }

double mean_of(const std::vector<double>& norms) {
  return std::accumulate(norms.begin(), norms.end(), 0.0) / static_cast<double>(norms.size());
}

std::size_t spike_state_size(std::int64_t window) {
  require(window >= 2 && window <= 1'000'000,
          "SkipSpikes's window must lie between 2 and 1,000,000.");
  return 1 + kWindowBegin + window;
}

}  // namespace

SkipSpikes::SkipSpikes(std::int64_t window, double sigmas, double order)
    : LearningRule(spike_state_size(window)), window_(window), sigmas_(sigmas), order_(order) {
  require(is_usable(sigmas), "SkipSpikes's sigmas must be positive and finite.");
}

std::shared_ptr<Rule> SkipSpikes::make(const SettingsByName& settings) {
  return std::make_shared<SkipSpikes>(count_setting(settings, "window"),
                                      number_setting(settings, "sigmas"),
                                      number_setting(settings, "norm_type"));
}

bool SkipSpikes::has_started() const {
  return steps() >= static_cast<double>(std::max<std::int64_t>(2, window_ / 2));
}

// Returns the norms in the window, capped. A spike that came before the rule had started would
// otherwise hide later spikes.
std::vector<double> SkipSpikes::window_norms() const {
  const auto count = static_cast<std::size_t>(std::min(steps(), static_cast<double>(window_)));
  const std::span<const double> stored = values().subspan(kWindowBegin, count);
  std::vector<double> norms(stored.begin(), stored.end());
  if (ordinary_ > 0) {
    for (double& norm : norms) norm = std::min(norm, kLeastRatio * ordinary_);
  }
  return norms;
}

// Returns the norm above which the next step is skipped.
double SkipSpikes::threshold() const {
  if (!has_started()) return kInfinity;
  const std::vector<double> norms = window_norms();
  const double mean = mean_of(norms);
  double squares = 0;
  for (const double norm : norms) squares += (norm - mean) * (norm - mean);
  const double deviation = std::sqrt(squares / static_cast<double>(norms.size() - 1));
  return std::max(mean + sigmas_ * std::max(deviation, kLeastRelativeDeviation * mean),
                  kLeastRatio * ordinary_);
}

std::optional<Forecast> SkipSpikes::forecast() const { return Forecast{.skip_above = threshold()}; }

void SkipSpikes::raise_levels(double norm) {
  ordinary_ = std::max(ordinary_, std::min(highest_, norm));
  highest_ = std::max(highest_, norm);
}

// Scales the norms in the window so that their mean is `level`. Their relative spread stays.
void SkipSpikes::move_window_to(double level) {
  const std::vector<double> norms = window_norms();
  const double mean = mean_of(norms);
  if (!(mean > 0)) return;
  for (std::size_t i = 0; i < norms.size(); ++i) {
    values()[kWindowBegin + i] = storable(norms[i] / mean * level);
  }
}

// Lets norms up to `kLeastRatio` times this level pass, until the level has faded.
void SkipSpikes::accept_level(double level) {
  highest_ = ordinary_ = std::max(ordinary_, level);
  std::erase_if(skipped_, [level](double norm) { return norm <= kLeastRatio * level; });
}

void SkipSpikes::learn_from_spike(double norm) {
  // A level that was once ordinary may come back, as hard batches do among solved ones.
  if (norm <= storable(kLeastRatio * highest_ever_)) raise_levels(std::min(norm, highest_ever_));

  double& skips = values()[kSkipsInARow];
  double& least_skipped = values()[kLeastSkipped];
  if (skips == 0 || norm < least_skipped) least_skipped = storable(norm);
  skips += 1;

  if (skipped_.size() == kRememberedSkips) skipped_.erase(skipped_.begin());
  skipped_.push_back(storable(norm));
  const auto is_alike = [norm](double other) {
    return other <= kLeastRatio * norm && norm <= kLeastRatio * other;
  };

  if (skips >= kLongestSpike) {
    move_window_to(least_skipped);
    accept_level(least_skipped);
    skips = 0;
  } else if (std::ranges::count_if(skipped_, is_alike) >= kLongestSpike) {
    accept_level(storable(norm));
  }
}

void SkipSpikes::learn_from_accepted(double norm) {
  values()[kSkipsInARow] = 0;
  if (!is_usable(norm)) return;
  if (has_started()) highest_ever_ = std::max(highest_ever_, norm);
  highest_ *= kFadingOfHighest;
  ordinary_ *= kFading;
  // A run's first norms are often far above all later norms, so they set no level.
  if (4 * steps() >= static_cast<double>(window_)) raise_levels(norm);
  const auto earlier_steps = static_cast<std::size_t>(count_step() - 1);
  values()[kWindowBegin + earlier_steps % window_] = norm;
}

Action SkipSpikes::decide(const Measurements& measured) {
  const double norm = measured.norm;
  if (norm == 0) return {};
  if (norm > threshold()) {
    learn_from_spike(norm);
    return {.skip = true};
  }
  learn_from_accepted(norm);
  return {};
}

Learned SkipSpikes::learned() const {
  Learned result = LearningRule::learned();
  result.extras = {{"highest", highest_}, {"ordinary", ordinary_}, {"highest_ever", highest_ever_}};
  for (std::size_t i = 0; i < skipped_.size(); ++i) result.extras[skipped_key(i)] = skipped_[i];
  return result;
}

// A state from an older release lacks the levels. The rule then builds them up anew, so that its
// next decision is the one that release would have made. The second largest norm in the window
// stands in for the highest that was ever accepted.
void SkipSpikes::restore(const Learned& learned) {
  SkipSpikes next = *this;
  next.LearningRule::restore(learned);
  std::vector<double> largest(next.values().begin() + kWindowBegin, next.values().end());
  std::ranges::nth_element(largest, largest.begin() + 1, std::greater{});
  next.highest_ = extra_in(learned, "highest");
  next.ordinary_ = extra_in(learned, "ordinary");
  next.highest_ever_ = extra_in(learned, "highest_ever", largest[1]);
  next.skipped_.clear();
  for (std::size_t i = 0; i < kRememberedSkips && learned.extras.contains(skipped_key(i)); ++i) {
    next.skipped_.push_back(extra_in(learned, skipped_key(i)));
  }
  *this = std::move(next);
}

std::vector<Setting> SkipSpikes::settings() const {
  return {{.name = "window",
           .value = static_cast<double>(window_),
           .whole = true,
           .shapes_state = true},
          {.name = "sigmas", .value = sigmas_},
          {.name = "norm_type", .value = order_, .shapes_state = true}};
}

}  // namespace gradclip
