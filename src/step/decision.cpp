#include "step/decision.hpp"

#include <utility>

#include "reduce/buffers.hpp"

namespace gradclip {
namespace {

// The least factor whose reciprocal fits the float32 that a fused optimizer divides by.
constexpr double kLeastFusedFactor = 1e-38;

}  // namespace

void Decision::write_group(std::size_t group, const Scalar& factor) {
  const TensorIndices tensors = plan->groups[group].tensors;
  const std::vector<Write> group_writes = std::exchange(writes[group], {});
  const bool scales = factor.on_device || factor.value != 1;
  if (tensors.empty() || (group_writes.empty() && !scales)) return;
  const auto clamps = [](const Write& write) { return write.clamp != kInfinity; };
  if (gradients.before_clamp && std::ranges::any_of(group_writes, clamps)) {
    std::exchange(gradients.before_clamp, {})();
  }
  written = true;
  for (const auto& executor : gradients.writes) {
    if (factor.on_device) scale_on(*executor, tensors, factor);
    apply_writes(group_writes, *executor, tensors);
    if (!factor.on_device && scales) executor->scale(tensors, factor);
  }
}

void Decision::set_host_factor(std::size_t group, double factor) {
  if (writes[group].empty()) {
    factors[group] = factor;
    return;
  }
  for (Write& write : writes[group]) write.clamp *= loss_scale;
  writes[group].insert(writes[group].begin(), {.factor = factor});
  factors[group] = 1;
}

// Waits for a device's decision, and stores it as if the host had decided. A device's factors
// include the unscaling, whereas the host keeps the clip factor and the loss scale apart.
void Decision::bring_to_host() {
  Buffer pairs = on_device.factors;
  Buffer skip = on_device.skip;
  Buffer scale = device_loss_scale.on_device;
  Downloads({&pairs, &skip, &scale}).wait();
  on_device.factors = {};
  loss_scale = device_loss_scale.value;
  if (scale) loss_scale = *scale.data<double>();
  const bool skipped = *skip.data<double>() != 0;
  for (std::size_t g = 0; g < writes.size(); ++g) {
    if (skipped) {
      writes[g].clear();
      factors[g] = 1;
    } else {
      // Dividing by the reciprocal undoes the device's division, so that 1 stays exactly 1.
      const double* pair = pairs.data<double>() + 2 * g;
      set_host_factor(g, pair[0] * pair[1] / (1 / loss_scale));
    }
  }
}

void Decision::follow_stream() {
  const std::vector<Buffer> decision{on_device.factors, on_device.divisor, on_device.skip};
  for (const auto& executor : gradients.writes) executor->device()->follow_stream(decision);
  if (on_device.skip) on_device.skip.device->follow_stream(decision);
}

void Decision::apply(bool unscale) {
  if (on_device.factors && is_scaled_on_device() && !unscale) bring_to_host();
  for (std::size_t g = 0; g < writes.size(); ++g) {
    if (!on_device.factors) {
      double factor = std::exchange(factors[g], 1);
      if (unscale) factor /= loss_scale;
      write_group(g, {.value = factor});
    } else if (factors[g] != 1) {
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

bool Decision::is_scaled_on_device() const {
  return device_loss_scale.on_device || device_loss_scale.value != 1;
}

bool Decision::is_rejected() const {
  return !on_device.skip && report->read().skipped() && !report->read().overflowed();
}

FusedSupport Decision::useful_support() const {
  // The factor is NaN if a device has it. A fused optimizer would divide a buffer that two
  // parameters share twice.
  const double factor = factors[0] / loss_scale;
  if (factor != 1 && !(factor < kLeastFusedFactor) && is_one_factor() && !gradients.has_repeats) {
    return FusedSupport::kSkipAndDivisor;
  }
  return on_device.skip ? FusedSupport::kSkip : FusedSupport::kNone;
}

Finish Decision::choose_finish(FusedSupport support, bool expects_to_clip) const {
  if (!on_device.skip && report->read().skipped()) return Finish::kSkip;
  if (support == FusedSupport::kNone) return Finish::kApply;
  if (support == FusedSupport::kSkip) {
    return on_device.skip ? Finish::kApplyAndPassSkip : Finish::kApply;
  }
  if (!can_divide() || is_scaled_on_device()) return Finish::kPassDivisorAndSkip;
  // An optimizer that is given a divisor rewrites the gradients, even if the divisor is 1. Our own
  // kernel does not, but costs one more read if the step does clip.
  //
  // The expectation may differ between ranks and runs, so both ways must give the same bits. In
  // half precision they would not, since the optimizer steps by the quotient before it is rounded.
  const bool has_half = gradients.has_float16 || gradients.has_bfloat16;
  if (expects_to_clip && !has_half) return Finish::kPassDivisorAndSkip;
  return Finish::kDivideAndPassSkip;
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
  double kept_back = 1;
  if (is_one_factor()) kept_back = std::exchange(factors[0], 1);
  apply(/*unscale=*/false);
  return kept_back / std::exchange(loss_scale, 1);
}

}  // namespace gradclip
