// Seetharaman et al., "AutoClip: Adaptive Gradient Clipping for Source Separation Networks",
// arXiv 2007.14469.
#include <algorithm>
#include <cmath>

#include "core/forecast.hpp"
#include "core/require.hpp"
#include "gradclip/partial_norm.hpp"
#include "gradclip/rules.hpp"
#include "rules/by_name.hpp"
#include "rules/learning.hpp"

namespace gradclip {
namespace {

// The number of latest norms that set a floor under the limit.
constexpr std::int64_t kLatest = 32;

std::size_t state_size(std::int64_t history) {
  require(history >= 1 && history <= AutoClip::kLongestHistory,
          "AutoClip's history must lie between 1 and 1,000,000.");
  return history + 1;
}

}  // namespace

AutoClip::AutoClip(double percentile, std::int64_t history, double order, double eps)
    : LearningRule(state_size(history)), percentile_(percentile), order_(order), eps_(eps) {
  require(percentile >= 0 && percentile <= 100,
          "AutoClip's percentile must lie between 0 and 100.");
}

std::shared_ptr<Rule> AutoClip::make(const SettingsByName& settings) {
  return std::make_shared<AutoClip>(
      number_setting(settings, "percentile"), count_setting(settings, "history"),
      number_setting(settings, "norm_type"), number_setting(settings, "eps"));
}

double AutoClip::limit(double norm) {
  if (!(norm > 0 && norm < kInfinity)) return kInfinity;
  const double result = limit_for(curve(), norm);
  if (is_usable(norm)) {
    const auto earlier_steps = static_cast<std::size_t>(count_step() - 1);
    values()[earlier_steps % values().size()] = norm;
  }
  return result;
}

Forecast::Percentile AutoClip::curve() const {
  // Collect the norms that the next norm will join. In a full history it replaces the oldest.
  const std::span<const double> ring = values();
  const auto learned = static_cast<std::int64_t>(steps());
  std::vector<double> norms(ring.begin(), ring.begin() + std::min(learned, std::ssize(ring)));
  if (learned >= std::ssize(ring)) norms.erase(norms.begin() + learned % std::ssize(ring));
  const double position = percentile_ / 100 * static_cast<double>(norms.size());
  // A low percentile would lag behind a lasting rise for most of the history. So the limit is at
  // least half of the least of the latest norms.
  double floor = 0;
  if (std::ssize(norms) >= kLatest) {
    floor = kInfinity;
    for (std::int64_t step = learned - kLatest; step < learned; ++step) {
      floor = std::min(floor, ring[step % std::ssize(ring)] / 2);
    }
  }
  const auto sorted_norm = [&norms, floor](std::int64_t place) {
    if (place < 0) return floor;
    if (place >= std::ssize(norms)) return kInfinity;
    std::ranges::nth_element(norms, norms.begin() + place);
    return std::max(floor, norms[place]);
  };
  const auto below = static_cast<std::int64_t>(position);
  return {.least = sorted_norm(below - 1),
          .middle = sorted_norm(below),
          .most = sorted_norm(below + 1),
          .share = position - std::floor(position)};
}

std::optional<Forecast> AutoClip::forecast() const {
  return Forecast{.eps = eps_, .percentile = curve()};
}

Action AutoClip::decide(const Measurements& measured) {
  return {.limit = limit(measured.norm), .eps = eps_};
}

std::vector<Setting> AutoClip::settings() const {
  return {{.name = "percentile", .value = percentile_},
          {.name = "history",
           .value = static_cast<double>(values().size()),
           .whole = true,
           .shapes_state = true},
          {.name = "norm_type", .value = order_, .shapes_state = true},
          {.name = "eps", .value = eps_}};
}

}  // namespace gradclip
