// What the stateless functions, such as clip_grad_norm_, do: measure, all-reduce, decide and write.
#pragma once

#include "plan/plan.hpp"
#include "reduce/gradients.hpp"

namespace gradclip {

struct NormResult {
  Verdict verdict;   // It is set if the host has decided.
  Buffer on_device;  // It holds the norm if a device has decided.
  bool float64 = false;
  bool written = false;
};

// Measures the norm of the plan's only group, and clips by it. With `error_if_nonfinite`, a
// non-finite norm is returned and nothing is written, so that the caller can raise.
NormResult clip_by_norm(const Plan& plan, const Gradients& gradients, Question question,
                        bool error_if_nonfinite);

// Returns whether all ranks that share these parameters have `count` Partial gradients. A rank that
// has none goes straight on to the norm's all-reduce. This function joins that same all-reduce, and
// that rank then refuses its call. It waits for the device.
bool agree_on_partials(const Plan& plan, std::int64_t count);

// These two do not communicate, so they throw a deferred error at once.
void scale_all(const Plan& plan, const Gradients& gradients, const Scalar& factor);
void clamp_all(const Plan& plan, const Gradients& gradients, double limit);

}  // namespace gradclip
