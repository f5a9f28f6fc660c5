// One call's gradients on this rank, after they have been checked. A tensor's index is its position
// in the plan.
#pragma once

#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <vector>

#include "gradclip/executor.hpp"

namespace gradclip {

using Executors = std::vector<std::shared_ptr<Executor>>;

// The error for gradients that cannot be clipped. Python raises it as RuntimeError, as torch does.
struct GradientError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

struct Gradients {
  Executors reads;  // They hold the gradients' values. For a Partial gradient, that is the sum.
  Executors writes;
  Executors weights;  // They are present only if a rule needs row norms.
  std::vector<bool> present;
  bool has_float64 = false;
  bool has_float16 = false;
  // Gradients on the portable path are not considered here.
  bool has_bfloat16 = false;
  bool has_complex = false;
  bool has_repeats = false;   // Two parameters share one gradient buffer.
  bool has_portable = false;  // An executor is made of torch's operators.
  // A rank that refuses its gradients has no executors, but still joins the collectives that the
  // other ranks are about to enter. This error is raised afterwards.
  std::exception_ptr deferred_error;
  // The executor of a sparse gradient holds only its values. This gives the row of each value, and
  // the length of a row.
  struct SparseRows {
    std::vector<std::int64_t> rows;
    std::int64_t length = 0;
  };
  std::map<std::int32_t, SparseRows> sparse;
  // Moves each Partial gradient's sum into one term, so that clamping the terms clamps the sum.
  std::function<void()> before_clamp;

  void check_clampable() const {
    if (!has_complex) return;
    throw GradientError(
        "gradclip cannot clip complex gradients by value, because complex numbers have no order.");
  }

  // Defers the exception that is being handled. Call this in a catch block.
  void refuse() {
    if (!deferred_error) deferred_error = std::current_exception();
    reads = writes = weights = {};
  }
};

}  // namespace gradclip
