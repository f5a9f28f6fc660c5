// Wang et al., "AdaGC: Improving Training Stability for Large Language Model Pretraining",
// arXiv 2502.11034.
#include <algorithm>
#include <unordered_map>

#include "core/require.hpp"
#include "gradclip/partial_norm.hpp"
#include "gradclip/rules.hpp"
#include "rules/usable.hpp"

namespace gradclip {

namespace {

constexpr double kCutDecay = 0.95;

}  // namespace

AdaGC::AdaGC(std::size_t tensors, const Settings& settings)
    : LearningRule(tensors + 1), settings_(settings), cuts_(tensors) {
  require(usable(settings.relative_limit), "AdaGC: relative_limit must be positive and finite");
  require(settings.beta > 0 && settings.beta < 1, "AdaGC: beta must lie between 0 and 1");
  require(settings.warmup_steps >= 0, "AdaGC: warmup_steps must be zero or more");
  require(settings.warmup_norm > 0, "AdaGC: warmup_norm must be positive");
}

// For the first tensors of the state.
std::vector<double> AdaGC::leading_factors(std::span<const double> norms, double total) {
  std::vector<double> result(norms.size(), 1.0);
  if (!(total > 0 && total < kInfinity)) return result;
  const bool warming = count_step() <= static_cast<double>(settings_.warmup_steps);
  for (std::size_t i = 0; i < norms.size(); ++i) {
    double& average = values()[i];  // 0 until the tensor has had a gradient.
    const bool started = average > 0;
    if (warming || !started) {
      // A tensor whose first gradient comes late starts as it would have during warm-up.
      result[i] = clip_factor(total, settings_.warmup_norm, 0);
      const double clipped = result[i] * norms[i];
      if (usable(clipped)) average = started ? std::min(average, clipped) : clipped;
    } else if (norms[i] > 0 && norms[i] < kInfinity) {
      result[i] = clip_factor(norms[i], settings_.relative_limit * average, 0);
      cuts_[i] = kCutDecay * cuts_[i] + (1 - kCutDecay) * (1 - result[i]);
      double learned = result[i] * norms[i];
      if (cuts_[i] > kHarmfulShare) learned = std::min(norms[i], kLargestRise * average);
      average = held(settings_.beta * average + (1 - settings_.beta) * learned);
    }
  }
  return result;
}

// Brings these tensors' averages to the front. Those of absent tensors stay, behind them.
void AdaGC::put_first(std::span<const std::string> names) {
  if (names.size() <= names_.size() && std::equal(names.begin(), names.end(), names_.begin())) {
    return;
  }
  std::unordered_map<std::string, double> known;
  for (std::size_t i = 0; i < names_.size(); ++i) known[names_[i]] = values()[i];
  Learned next{{steps()}, Learned::Averages(), learned().extras};
  for (const std::string& name : names) {
    const auto entry = known.extract(name);
    next.averages->emplace_back(name, entry ? entry.mapped() : 0);
  }
  next.averages->insert(next.averages->end(), known.begin(), known.end());
  restore(next);
}

Action AdaGC::decide(const Measurements& measured) {
  require(measured.tensor_norms.size() == measured.names.size(),
          "AdaGC needs one norm for each tensor");
  put_first(measured.names);
  return {.factors = leading_factors(measured.tensor_norms, measured.norm)};
}

std::vector<Setting> AdaGC::settings() const {
  return {{"relative_limit", settings_.relative_limit},
          {"beta", settings_.beta, false, true},
          {"warmup_steps", static_cast<double>(settings_.warmup_steps), true},
          {"warmup_norm", settings_.warmup_norm}};
}

Learned AdaGC::learned() const {
  Learned result{{steps()}, Learned::Averages()};
  for (std::size_t i = 0; i < names_.size(); ++i) {
    result.averages->emplace_back(names_[i], values()[i]);
    if (cuts_[i] > 0) result.extras[names_[i]] = cuts_[i];
  }
  return result;
}

void AdaGC::restore(const Learned& learned) {
  require(learned.values.size() == 1 && learned.averages, "AdaGC's state has no averages");
  AdaGC next(learned.averages->size(), settings_);
  std::vector<double> state = learned.values;
  for (const auto& [name, average] : *learned.averages) {
    next.cuts_[next.names_.size()] = extra_in(learned, name);
    next.names_.push_back(name);
    state.push_back(average);
  }
  next.LearningRule::restore({state});
  *this = std::move(next);
}

}  // namespace gradclip
