// What has been decided for a step, with the writes that are still to be made.
#pragma once

#include "reduce/writes.hpp"
#include "step/report.hpp"

namespace gradclip {

struct Decision {
  std::shared_ptr<const Plan> plan;
  Gradients gradients;
  std::shared_ptr<ReportSource> report;
  bool float64 = false;    // The norm has float64's precision.
  bool is_repeat = false;  // The step's earlier decision stands, report and all.

  // For each group, these and then one factor. On the host, that is `factors[g] / loss_scale`.
  std::vector<std::vector<Write>> writes;
  std::vector<double> factors;
  double loss_scale = 1;
  // Or else a device has decided: its factors come first, and then any clamps in `writes`.
  DeviceDecision on_device;
  Scalar device_loss_scale{};  // What it has divided its factors by.

  // For a caller who may have changed streams since the decision; see Device::follow_stream.
  void follow_stream();
  // Each of these makes the writes once. `written` then says whether there were any.
  void apply(bool unscale);
  // Leaves the last write to the caller: returns the factor that all gradients still need. So it
  // waits for a device that has decided, and so does `apply` where it must leave a loss scale on.
  double hand_off();
  // Whether one factor does it all, so that a fused optimizer can take the place of `apply`.
  [[nodiscard]] bool is_one_factor() const;
  // In place of `apply`, for a decision on a device that `runs_kernels` and has all the gradients:
  // divides them as a fused optimizer would. Unlike that, it writes nothing if the divisor is 1.
  void divide();
  [[nodiscard]] bool can_divide() const;
  bool written = false;

  // Turns a device's factors into the host's.
  void bring_to_host();
  void repeat(std::shared_ptr<ReportSource> earlier) {
    report = std::move(earlier);
    is_repeat = true;
  }
  [[nodiscard]] bool is_captured() const {
    return on_device.skip && on_device.skip.device->is_capturing();
  }

 private:
  void write_group(std::size_t group, const Scalar& factor);
};

}  // namespace gradclip
