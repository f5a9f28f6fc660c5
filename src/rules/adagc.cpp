// Wang et al., "AdaGC: Improving Training Stability for Large Language Model Pretraining",
// arXiv 2502.11034.
#include <algorithm>

#include "core/require.hpp"
#include "gradclip/partial_norm.hpp"
#include "gradclip/rules.hpp"
#include "rules/usable.hpp"

namespace gradclip {

AdaGC::AdaGC(std::size_t tensors, const Settings& settings)
    : RuleState(tensors + 1), settings_(settings) {
  require(usable(settings.relative_limit), "AdaGC: relative_limit must be positive and finite");
  require(settings.beta > 0 && settings.beta < 1, "AdaGC: beta must lie between 0 and 1");
  require(settings.warmup_steps >= 0, "AdaGC: warmup_steps must be zero or more");
  require(settings.warmup_norm > 0, "AdaGC: warmup_norm must be positive");
}

std::vector<double> AdaGC::factors(std::span<const double> norms, double total) {
  require(norms.size() == values().size(), "AdaGC needs one norm for each tensor");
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

}  // namespace gradclip
