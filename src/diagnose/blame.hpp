// Names the parameters and layers in a report: those that are not finite, largest, or have grown.
#pragma once

#include <unordered_map>

#include "reduce/tasks.hpp"
#include "step/report.hpp"

namespace gradclip {

// A moving average of each layer's or parameter's norm, by name.
using RecentNorms = std::unordered_map<std::string, double>;

struct BlameOptions {
  bool per_parameter = false;  // List every parameter's norm.
  bool largest = false;        // List the largest parameters' norms.
  // Bring in the other pipeline stages' norms. It communicates, so all ranks must agree on it.
  bool across_stages = false;
};

// Fills in the record's names and per-tensor norms. The task's per-tensor sums must be on the host,
// and `record` must already say whether the step is skipped.
void assign_blame(const Plan& plan, const NormTask& task, double loss_scale,
                  const BlameOptions& options, RecentNorms& recent, StepRecord& record);

}  // namespace gradclip
