// One call's gradients on this rank, found and checked. Tensors go by their place in the plan.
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

// The gradients themselves cannot be clipped. As in torch, Python raises RuntimeError for it.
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
  bool has_bfloat16 = false;  // Only those in memory that gradclip's own code reads.
  bool has_complex = false;
  bool has_repeats = false;   // Two parameters share one gradient buffer.
  bool has_portable = false;  // An executor is made of torch's operators.
  // A rank that refuses its gradients has no executors, but still joins the collectives that the
  // others are about to enter. This is raised afterwards.
  std::exception_ptr deferred_error;
  // For a sparse gradient, whose executor holds its values: their rows, and the length of one.
  struct SparseRows {
    std::vector<std::int64_t> rows;
    std::int64_t length = 0;
  };
  std::map<std::int32_t, SparseRows> sparse;
  // Moves each Partial gradient's sum into one term, so that clamping the terms clamps the sum.
  std::function<void()> before_clamp;

  void check_clampable() const {
    if (!has_complex) return;
    throw GradientError("complex gradients have no order, so they cannot be clipped by value");
  }

  // Defers the exception that is being handled. Call this in a catch block.
  void refuse() {
    if (!deferred_error) deferred_error = std::current_exception();
    reads = writes = weights = {};
  }
};

}  // namespace gradclip
