// Wang et al., "AdaGC: Improving Training Stability for Large Language Model Pretraining",
// arXiv 2502.11034.
#include <algorithm>
#include <unordered_map>

#include "core/require.hpp"
#include "gradclip/partial_norm.hpp"
#include "gradclip/rules.hpp"
#include "rules/by_name.hpp"
#include "rules/learning.hpp"

namespace gradclip {

namespace {

// The share of its past that the moving average in `cuts_` keeps in each step.
constexpr double kCutDecay = 0.95;

}  // namespace

AdaGC::AdaGC(std::size_t tensors, const Settings& settings)
    : LearningRule(tensors + 1), settings_(settings), cuts_(tensors) {
  require(is_usable(settings.relative_limit),
          "AdaGC's relative_limit must be positive and finite.");
  require(settings.beta > 0 && settings.beta < 1, "AdaGC's beta must lie between 0 and 1.");
  require(settings.warmup_steps >= 0, "AdaGC's warmup_steps must be zero or more.");
  require(settings.warmup_norm > 0, "AdaGC's warmup_norm must be positive.");
}

std::shared_ptr<Rule> AdaGC::make(const SettingsByName& settings) {
  return std::make_shared<AdaGC>(
      0, Settings{.relative_limit = number_setting(settings, "relative_limit"),
                  .beta = number_setting(settings, "beta"),
                  .warmup_steps = count_setting(settings, "warmup_steps"),
                  .warmup_norm = number_setting(settings, "warmup_norm")});
}

// Returns the factor that clips the global norm to `warmup_norm`. The tensor's average becomes the
// least of its clipped norms so far.
double AdaGC::warmup_factor(std::size_t tensor, double norm, double total_norm) {
  double& average = values()[tensor];
  const double factor = clip_factor(total_norm, settings_.warmup_norm, 0);
  const double clipped_norm = factor * norm;
  if (is_usable(clipped_norm) && (average == 0 || clipped_norm < average)) average = clipped_norm;
  return factor;
}

// Returns the factor that holds a tensor near its average, and updates that average.
double AdaGC::adaptive_factor(std::size_t tensor, double norm) {
  if (!(norm > 0 && norm < kInfinity)) return 1;
  double& average = values()[tensor];
  double& cut = cuts_[tensor];
  const double factor = clip_factor(norm, settings_.relative_limit * average, 0);
  cut = kCutDecay * cut + (1 - kCutDecay) * (1 - factor);
  double learned_norm = factor * norm;
  if (cut > kHarmfulShare) learned_norm = std::min(norm, kLargestRise * average);
  average = storable(settings_.beta * average + (1 - settings_.beta) * learned_norm);
  return factor;
}

// Reorders the averages so that those of these tensors come first, in this order. The averages of
// tensors that are absent now are kept behind them.
void AdaGC::put_first(std::span<const std::string> names) {
  if (names.size() <= names_.size() && std::equal(names.begin(), names.end(), names_.begin())) {
    return;
  }
  std::unordered_map<std::string, double> known;
  for (std::size_t i = 0; i < names_.size(); ++i) known[names_[i]] = values()[i];
  Learned next{{steps()}, Learned::Averages(), learned().extras};
  for (const std::string& name : names) {
    double average = 0;
    if (const auto entry = known.extract(name)) average = entry.mapped();
    next.averages->emplace_back(name, average);
  }
  next.averages->insert(next.averages->end(), known.begin(), known.end());
  restore(next);
}

Action AdaGC::decide(const Measurements& measured) {
  require(measured.tensor_norms.size() == measured.names.size(),
          "AdaGC needs one norm for each tensor.");
  put_first(measured.names);
  Action action{.factors = std::vector(measured.tensor_norms.size(), 1.0)};
  if (!(measured.norm > 0 && measured.norm < kInfinity)) return action;

  const bool is_warming_up = count_step() <= static_cast<double>(settings_.warmup_steps);
  for (std::size_t i = 0; i < action.factors.size(); ++i) {
    // A tensor whose first gradient comes late starts as it would have during the warm-up.
    const bool has_had_gradient = values()[i] > 0;
    if (is_warming_up || !has_had_gradient) {
      action.factors[i] = warmup_factor(i, measured.tensor_norms[i], measured.norm);
    } else {
      action.factors[i] = adaptive_factor(i, measured.tensor_norms[i]);
    }
  }
  return action;
}

std::vector<Setting> AdaGC::settings() const {
  return {
      {.name = "relative_limit", .value = settings_.relative_limit},
      {.name = "beta", .value = settings_.beta, .shapes_state = true},
      {.name = "warmup_steps", .value = static_cast<double>(settings_.warmup_steps), .whole = true},
      {.name = "warmup_norm", .value = settings_.warmup_norm}};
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
  require(learned.values.size() == 1 && learned.averages, "AdaGC's state has no averages.");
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
