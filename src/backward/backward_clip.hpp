// Clips gradients one at a time, as the backward pass produces them. core/budget.hpp has the
// arithmetic. This class keeps the budget on the host or on a GPU, and reports each step.
#pragma once

#include "core/budget.hpp"
#include "gradclip/cuda.hpp"
#include "reduce/gradients.hpp"
#include "step/engine.hpp"

namespace gradclip {

// What has been learned from earlier steps.
struct SavedShares {
  std::int64_t steps = 0;
  bool was_calm = true;
  std::vector<double> shares;  // One for each of the plan's parameters.
};

// Describes a gradient's dtype and size, which bound the error of rounding it after scaling.
struct GradientFormat {
  double epsilon;
  double smallest_subnormal;
  std::int64_t elements;  // On all ranks together.
};

class BackwardClip {
 public:
  struct FinishedStep {
    std::shared_ptr<ReportSource> report;
    Buffer norm;  // It is set if the norm is on a GPU.
    bool float64 = false;
  };

  // `plan` is the whole model's. `sizes` has each trained parameter's number of elements, and 0 for
  // a frozen parameter.
  BackwardClip(std::shared_ptr<const Plan> plan, const std::vector<double>& sizes, double max_norm,
               bool per_parameter);

  // Keeps the budget in a GPU's memory, or on the host if `queue` is null. Call it between steps.
  void move_to(std::shared_ptr<Device> device, std::shared_ptr<const cuda::Queue> queue);

  // Measures and scales the gradient of parameter number `tensor`, and opens a step if none is
  // open. `plan` and `gradients` hold that one gradient. If it is sharded, this communicates.
  //
  // Returns true if the caller must still replace any NaN in the gradient with zero.
  bool clip(std::int64_t tensor, const Plan& plan, const Gradients& gradients,
            const GradientFormat& format);

  // Ends the open step, and hands its report to the tracker, which counts and logs it. Of the
  // options, only the log's name and the fields are read. An interrupted step lacks some of its
  // gradients, so it is reported as skipped, and no shares are learned from it.
  FinishedStep finish_step(StepTracker& tracker, const CallOptions& options, bool is_interrupted);

  [[nodiscard]] const Plan& plan() const { return *plan_; }
  // It waits for the GPU.
  SavedShares save();
  // With no shares, it starts afresh. Throws std::invalid_argument for damaged shares.
  void load(const SavedShares& saved);

 private:
  void open_step();
  void learn_shares();
  void follow_stream();
  [[nodiscard]] Budget budget() const;
  Scalar admit_message(Buffer message, const Arrival& arrival);
  void report_when_read(ReportSource& source, bool logged, bool is_interrupted);

  std::shared_ptr<const Plan> plan_;
  std::vector<double> first_shares_;
  double max_norm_;
  bool per_parameter_;
  std::shared_ptr<RecentNorms> recent_ = std::make_shared<RecentNorms>();

  std::shared_ptr<Device> device_ = host_device();
  std::shared_ptr<const cuda::Queue> queue_;
  Buffer history_;
  // These two are set while a step is open.
  Buffer account_;
  Buffer total_;  // The words of a PartialNorm.
  bool float64_ = false;
};

}  // namespace gradclip
