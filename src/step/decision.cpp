#include "step/decision.hpp"

#include <utility>

#include "reduce/buffers.hpp"

namespace gradclip {

void Decision::write_group(std::size_t group, const Scalar& factor) {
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

// A device's factors include the unscaling, and its clamps follow them. On the host the clip stands
// apart from the loss scale.
void Decision::bring_to_host() {
  Buffer pairs = on_device.factors;
  Buffer skip = on_device.skip;
  Buffer scale = device_loss_scale.on_device;
  Downloads({&pairs, &skip, &scale}).wait();
  on_device.factors = {};
  loss_scale = scale ? *scale.data<double>() : device_loss_scale.value;
  const bool skipped = *skip.data<double>() != 0;
  for (std::size_t g = 0; g < writes.size(); ++g) {
    const double* pair = pairs.data<double>() + 2 * g;
    factors[g] = skipped ? 1 : pair[0] * pair[1] / (1 / loss_scale);  // So 1 stays exactly 1.
    if (skipped) writes[g].clear();
    if (writes[g].empty()) continue;
    for (Write& write : writes[g]) write.clamp *= loss_scale;
    writes[g].insert(writes[g].begin(), {.factor = std::exchange(factors[g], 1)});
  }
}

void Decision::follow_stream() {
  const std::vector<Buffer> decision{on_device.factors, on_device.divisor, on_device.skip};
  for (const auto& executor : gradients.writes) executor->device()->follow_stream(decision);
  if (on_device.skip) on_device.skip.device->follow_stream(decision);
}

void Decision::apply(bool unscale) {
  const bool scaled = device_loss_scale.on_device || device_loss_scale.value != 1;
  if (on_device.factors && scaled && !unscale) bring_to_host();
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

bool Decision::is_one_factor() const {
  const auto has_tensors = [](const GroupPlan& group) { return !group.tensors.empty(); };
  return writes[0].empty() &&
         std::none_of(plan->groups.begin() + 1, plan->groups.end(), has_tensors);
}

bool Decision::can_divide() const {
  const std::shared_ptr<Device>& device = on_device.divisor.device;
  return device && device->runs_kernels() && !gradients.has_portable &&
         gradients.writes.size() == 1 && gradients.writes[0]->device() == device;
}

void Decision::divide() {
  factors[0] = 1;
  write_group(0, {.on_device = on_device.divisor, .divides = true});
}

double Decision::hand_off() {
  if (on_device.factors) bring_to_host();
  write_group(0, {});
  const double kept_back = is_one_factor() ? std::exchange(factors[0], 1) : 1;
  apply(false);
  return kept_back / std::exchange(loss_scale, 1);
}

}  // namespace gradclip
