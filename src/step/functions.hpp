// The flow without state, for the functions: measure, combine, decide, apply.
#pragma once

#include "plan/plan.hpp"
#include "reduce/gradients.hpp"

namespace gradclip {

struct NormResult {
  Verdict verdict;   // If the host decided.
  Buffer on_device;  // Otherwise, the norm.
  bool float64 = false;
  bool written = false;
};

// The plan has one group. With `error_if_nonfinite`, such a norm is returned and nothing is
// written.
NormResult clip_by_norm(const Plan& plan, const Gradients& gradients, Question question,
                        bool error_if_nonfinite);

// Whether all ranks that share these parameters have so many Partial gradients. One that has none
// goes straight on to the norm. This meets it there, and it refuses. It waits for the device.
bool agree_on_partials(const Plan& plan, std::int64_t count);

void scale_all(const Plan& plan, const Gradients& gradients, const Scalar& factor);
void clamp_all(const Plan& plan, const Gradients& gradients, double limit);

}  // namespace gradclip
