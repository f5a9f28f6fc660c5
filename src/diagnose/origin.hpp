// Finds where a NaN or an infinity began: the module that was given finite values, and returned
// values that are not.
#pragma once

#include "diagnose/trace.hpp"

namespace gradclip {

// What the probes saw of one call of a module. Each number is the largest magnitude in some
// tensors. It is NaN if they hold a NaN.
struct ModuleCall {
  std::string module;  // The empty name is the model itself.
  bool is_root = false;
  double input = 0;
  double output = 0;
  std::optional<double> output_gradient;  // It is empty if no gradient came back.
  double input_gradient = 0;
};

// What is known of one micro-batch on one rank.
struct ProbedMicroBatch {
  std::vector<ModuleCall> calls;  // In the order in which they returned, as far as that is known.
  std::vector<std::string> nonfinite_gradients;  // The parameters' names.
  bool has_nonfinite_loss = false;
};

// A parameter that holds a NaN or an infinity.
struct NonfiniteWeight {
  std::string parameter;
  std::optional<std::string> module;  // The innermost probed module that holds it.
  int rank = 0;
  bool has_unprobed_nan = false;
};

// Returns one rank's first origin. `is_overflow` says that the step ran under a loss scale.
std::optional<Origin> find_origin(const std::vector<ProbedMicroBatch>& micro_batches, int rank,
                                  bool is_overflow);

// Returns the step's origin, from those of all ranks and from their non-finite weights. With
// `has_stages`, a rank's inputs and gradients may come from another rank.
std::optional<Origin> earliest_origin(const std::vector<Origin>& origins,
                                      const std::vector<NonfiniteWeight>& weights, bool has_stages);

std::string phase_name(Origin::Phase phase);

// Returns words such as "in the forward pass of 'layers.1' (rank 0, micro-batch 2)".
std::string describe_origin(const Origin& origin);

}  // namespace gradclip
