// Wang et al., "AdaGC: Improving Training Stability for Large Language Model Pretraining",
// arXiv 2502.11034.
#include <algorithm>

#include "core/names.hpp"
#include "core/require.hpp"
#include "gradclip/partial_norm.hpp"
#include "gradclip/rules.hpp"
#include "rules/usable.hpp"

namespace gradclip {

AdaGC::AdaGC(std::size_t tensors, const Settings& settings)
    : LearningRule(tensors + 1), settings_(settings) {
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
      average = held(settings_.beta * average + (1 - settings_.beta) * result[i] * norms[i]);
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
  Learned next{{steps()}, Learned::Averages()};
  for (const std::string& name : names) {
    const auto entry = known.extract(name);
    next.averages->emplace_back(name, entry ? entry.mapped() : 0);
  }
  next.averages->insert(next.averages->end(), known.begin(), known.end());
  restore(next);
}

// An average rises by (1 - beta) * (relative_limit - 1) a step at most, so one that started near
// zero holds its tensor down for thousands of steps.
std::string AdaGC::starving(std::span<const double> factors) {
  constexpr double kStarvedFactor = 0.25;
  std::vector<std::string> starved;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    if (factors[i] >= kStarvedFactor) {
      if (!starved_steps_.empty()) starved_steps_.erase(names_[i]);
    } else if (++starved_steps_[names_[i]] >= kStarvedSteps) {
      starved.push_back(names_[i]);
    }
  }
  if (starved.empty()) return "";
  return "AdaGC has cut the gradients of " + some_names(starved) + " to under a quarter for " +
         std::to_string(kStarvedSteps) +
         " steps in a row, so they hardly train. Their averages started from tiny norms, as those "
         "of LoRA's A matrices do. Put them in a group with another rule, such as Norm";
}

Action AdaGC::decide(const Measurements& measured) {
  require(measured.tensor_norms.size() == measured.names.size(),
          "AdaGC needs one norm for each tensor");
  put_first(measured.names);
  Action action{.factors = leading_factors(measured.tensor_norms, measured.norm)};
  if (steps() > static_cast<double>(settings_.warmup_steps)) {
    action.warning = starving(action.factors);
  }
  return action;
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
  }
  return result;
}

void AdaGC::restore(const Learned& learned) {
  require(learned.values.size() == 1 && learned.averages, "AdaGC's state has no averages");
  AdaGC next(learned.averages->size(), settings_);
  std::vector<double> state = learned.values;
  for (const auto& [name, average] : *learned.averages) {
    next.names_.push_back(name);
    state.push_back(average);
  }
  next.LearningRule::restore({state});
  *this = std::move(next);
}

}  // namespace gradclip
