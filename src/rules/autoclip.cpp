// Seetharaman et al., "AutoClip: Adaptive Gradient Clipping for Source Separation Networks",
// arXiv 2007.14469.
#include <algorithm>
#include <cmath>

#include "core/forecast.hpp"
#include "core/require.hpp"
#include "gradclip/partial_norm.hpp"
#include "gradclip/rules.hpp"
#include "rules/usable.hpp"

namespace gradclip {
namespace {

constexpr std::int64_t kLatest = 32;

std::size_t state_size(std::int64_t history) {
  require(history >= 1 && history <= AutoClip::kLongestHistory,
          "AutoClip: history must lie between 1 and 1,000,000");
  return history + 1;
}

}  // namespace

AutoClip::AutoClip(double percentile, std::int64_t history, double order, double eps)
    : LearningRule(state_size(history)), percentile_(percentile), order_(order), eps_(eps) {
  require(percentile >= 0 && percentile <= 100, "AutoClip: percentile must lie between 0 and 100");
}

double AutoClip::limit(double norm) {
  if (!(norm > 0 && norm < kInfinity)) return kInfinity;
  const double result = limit_for(curve(), norm);
  if (usable(norm)) values()[static_cast<std::size_t>(count_step() - 1) % values().size()] = norm;
  return result;
}

Forecast::Percentile AutoClip::curve() const {
  // The norms that the next one will join. In a full history it takes the oldest's place.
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
  const auto in_order = [&norms, floor](std::int64_t place) {
    if (place < 0 || place >= std::ssize(norms)) return place < 0 ? floor : kInfinity;
    std::ranges::nth_element(norms, norms.begin() + place);
    return std::max(floor, norms[place]);
  };
  const auto below = static_cast<std::int64_t>(position);
  return {in_order(below - 1), in_order(below), in_order(below + 1),
          position - std::floor(position)};
}

std::optional<Forecast> AutoClip::forecast() const {
  return Forecast{.eps = eps_, .percentile = curve()};
}

Action AutoClip::decide(const Measurements& measured) {
  return {.limit = limit(measured.norm), .eps = eps_};
}

std::vector<Setting> AutoClip::settings() const {
  return {{"percentile", percentile_},
          {"history", static_cast<double>(values().size()), true, true},
          {"norm_type", order_, false, true},
          {"eps", eps_}};
}

}  // namespace gradclip
