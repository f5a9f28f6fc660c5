// The two places where a step is decided. Both start from the same measurements and collectives, so
// ranks may differ in place.
#pragma once

#include "engine/fixed_outcome.hpp"
#include "engine/reducer.hpp"
#include "engine/step.hpp"

namespace gradclip {

// The first round of a step. `norms[0]` covers every gradient.
struct FirstRound {
  std::vector<NormTask> norms;
  std::vector<RowTask> rows;
  std::size_t with_parts = 0;  // The task that has them.
  // Set if every group has one order, and at most a fixed limit followed by a fixed clamp.
  std::optional<FixedLimits> fixed;
  std::vector<double> clamps;
};

// Leaves the factors on the device, and the report to be worked out when it is read.
void decide_on_device(NormReducer& reducer, FirstRound round, const StepRequest& request,
                      PendingWrites& pending);

void decide_on_host(NormReducer& reducer, FirstRound round, const StepRequest& request,
                    PendingWrites& pending);

// Whether a second look shows the gradients as the earlier decision left them. `now` has its
// groups' norms and orders, and says whether an element is non-finite.
bool is_as_left(const StepRecord& earlier, const StepRecord& now, const std::int64_t* header);

inline double reported_norm(double norm, bool float64) { return float64 ? norm : to_float32(norm); }

inline const char* nonfinite_reason(bool under_scaler) {
  return under_scaler ? "overflow" : "nonfinite";
}

}  // namespace gradclip
