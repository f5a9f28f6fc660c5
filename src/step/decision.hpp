// What has been decided for a step, with the writes that are still to be made.
#pragma once

#include "reduce/writes.hpp"
#include "step/report.hpp"

namespace gradclip {

class Step;

// How much of a decision the step's optimizers can carry out themselves. torch's fused optimizers
// read a skip flag and a divisor from tensors.
enum class FusedSupport : std::uint8_t { kNone, kSkip, kSkipAndDivisor };

// The ways to carry out a decision when the optimizers step right afterwards.
enum class Finish : std::uint8_t {
  kSkip,                // The host knows that the step is skipped. Nothing is written.
  kApply,               // Call `apply`, and step unless the report says that the step is skipped.
  kApplyAndPassSkip,    // Call `apply`, and give the fused optimizers the skip flag.
  kDivideAndPassSkip,   // Call `divide`, and give the fused optimizers the skip flag.
  kPassDivisorAndSkip,  // Write nothing, and give the fused optimizers the divisor and the flag.
};

struct Decision {
  std::shared_ptr<const Step> step;
  std::shared_ptr<const Plan> plan;
  Gradients gradients;
  std::shared_ptr<ReportSource> report;
  bool float64 = false;    // The norm has float64's precision.
  bool is_repeat = false;  // The step's earlier decision stands, and this is its report.
  bool written = false;    // One of the methods below has changed a gradient.

  // If the host has decided, each group gets its `writes`, and is then multiplied by
  // `factors[group] / loss_scale`.
  std::vector<std::vector<Write>> writes;
  std::vector<double> factors;
  double loss_scale = 1;
  // If a device has decided, each group is multiplied by the device's factor, and then gets the
  // clamps in its `writes`. `factors[group]` is 1 if that factor is known to be 1, and NaN if not.
  DeviceDecision on_device;
  Scalar device_loss_scale{};  // The device has divided its factors by this.

  // Makes the writes. A second call writes nothing.
  void apply(bool unscale);
  // Makes all writes but the last, and returns the factor that all gradients still need. If a
  // device has decided, the host waits for it. So does `apply` if it must leave a loss scale on.
  double hand_off();
  // Takes the place of `apply` for Finish::kDivideAndPassSkip. It divides the gradients as a fused
  // optimizer would, but writes nothing if the divisor is 1.
  void divide();
  // Call this if the current stream may have changed since the decision; see Device::follow_stream.
  void follow_stream();

  // Returns the most support that would spare a pass or a wait. The caller need not look for more.
  [[nodiscard]] FusedSupport useful_support() const;
  // `expects_to_clip` is a guess that affects only the speed.
  [[nodiscard]] Finish choose_finish(FusedSupport support, bool expects_to_clip) const;

  // Returns whether the host knows that a rule has asked to skip finite gradients.
  [[nodiscard]] bool is_rejected() const;
  [[nodiscard]] bool is_captured() const {
    return on_device.skip && on_device.skip.device->is_capturing();
  }

  // Sets the host's factor for a group, and any clamp that follows the factor. The clamp is in
  // unscaled units, and `loss_scale` must be set first.
  void set_host_factor(std::size_t group, double factor);
  void repeat(std::shared_ptr<ReportSource> earlier) {
    report = std::move(earlier);
    is_repeat = true;
  }

 private:
  void write_group(std::size_t group, const Scalar& factor);
  void bring_to_host();
  [[nodiscard]] bool is_one_factor() const;
  [[nodiscard]] bool is_scaled_on_device() const;
  [[nodiscard]] bool can_divide() const;
};

}  // namespace gradclip
