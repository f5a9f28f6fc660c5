// The flow without state, for the functions: measure, combine, decide, apply.
#pragma once

#include <string>

#include "plan/plan.hpp"
#include "reduce/gradients.hpp"

namespace gradclip {

struct NormResult {
  Verdict verdict;   // If the host decided.
  Buffer on_device;  // Otherwise, the norm.
  bool float64 = false;
  bool written = false;
  std::string warning;
};

// The plan has one group. With `error_if_nonfinite`, such a norm is returned and nothing is
// written.
NormResult clip_by_norm(const Plan& plan, const Gradients& gradients, Question question,
                        bool error_if_nonfinite);

void scale_all(const Plan& plan, const Gradients& gradients, const Scalar& factor);
void clamp_all(const Plan& plan, const Gradients& gradients, double limit);

}  // namespace gradclip
