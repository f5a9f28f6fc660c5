// From each tensor's sum to the names in a report: which are non-finite, largest, or have grown.
#pragma once

#include <unordered_map>

#include "reduce/tasks.hpp"
#include "step/report.hpp"

namespace gradclip {

// A moving average of each layer's or parameter's norm, by name.
using RecentNorms = std::unordered_map<std::string, double>;

struct BlameOptions {
  bool per_parameter = false;
  bool largest = false;
  // Bring in the other pipeline stages' norms. It communicates, so all ranks must agree on it.
  bool across_stages = false;
};

// The task's parts are on the host. `record` already says whether the step is skipped.
void assign_blame(const Plan& plan, const NormTask& task, double loss_scale,
                  const BlameOptions& options, RecentNorms& recent, StepRecord& record);

}  // namespace gradclip
