#include "engine/pending.hpp"

#include <utility>

#include "core/require.hpp"

namespace gradclip {

void PendingWrites::write_group(std::size_t group, const Scalar& factor) {
  const TensorIndices tensors = plan->groups[group].tensors;
  const std::vector<Write> its = std::exchange(writes[group], {});
  const bool scales = factor.on_device || factor.value != 1;
  if (tensors.empty() || (its.empty() && !scales)) return;
  const auto clamps = [](const Write& write) { return write.clamp != kInfinity; };
  if (gradients.before_clamp && std::ranges::any_of(its, clamps)) {
    std::exchange(gradients.before_clamp, {})();
  }
  written = true;
  for (const auto& executor : gradients.writes) {
    if (factor.on_device) scale_on(*executor, tensors, factor);
    perform(its, *executor, tensors);
    if (!factor.on_device && scales) executor->scale(tensors, factor);
  }
}

void PendingWrites::apply(bool unscale) {
  require(unscale || !on_device.factors, "a device that decides always unscales");
  for (std::size_t g = 0; g < writes.size(); ++g) {
    if (!on_device.factors) {
      write_group(g, {std::exchange(factors[g], 1) / (unscale ? loss_scale : 1)});
    } else if (factors[g] != 1) {  // Marks a group whose factor on the device may differ from 1.
      factors[g] = 1;
      write_group(g, {.on_device = on_device.factors.slice(2 * std::int64_t(g), 2)});
    } else {
      write_group(g, {});
    }
  }
  if (unscale) loss_scale = 1;
}

bool PendingWrites::is_one_factor() const {
  const auto has_tensors = [](const GroupPlan& group) { return !group.tensors.empty(); };
  return writes[0].empty() &&
         std::none_of(plan->groups.begin() + 1, plan->groups.end(), has_tensors);
}

double PendingWrites::hand_off() {
  if (on_device.factors) {
    apply(true);
    return 1;
  }
  write_group(0, {});
  const double kept_back = is_one_factor() ? std::exchange(factors[0], 1) : 1;
  apply(false);
  return kept_back / std::exchange(loss_scale, 1);
}

}  // namespace gradclip
