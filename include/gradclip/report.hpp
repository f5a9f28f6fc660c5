// What happened in one step. Norms are those before clipping, without the loss scale.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gradclip/partial_norm.hpp"

namespace gradclip {

using NamedNumbers = std::vector<std::pair<std::string, double>>;

// One group that has a rule.
struct GroupStats {
  std::string name;
  double norm = 0;
  double limit = kInfinity;  // The least of its rules' limits.
  double factor = 1;         // For per-tensor and per-row rules, the least factor.
  bool clipped = false;
};

struct StepStats {
  std::int64_t step = 0;  // Counts from 1, skipped steps included.
  double norm = 0;        // The norm of all groups that have a rule.
  // It is empty if the step may be taken. Otherwise it is "nonfinite", "overflow" (non-finite under
  // a loss scale), "refused", or the name of the rule that asked to skip the step.
  std::string skip_reason;
  std::vector<GroupStats> groups;  // The main group comes first.

  std::vector<std::string> nonfinite;  // Parameters with a NaN or inf, in the model's order.
  std::int64_t parameter_count = 0;  // The number of parameters that were checked for NaN and inf.
  NamedNumbers norms;                // With `per_parameter`: this stage's parameters.
  NamedNumbers largest;              // The five largest parameters' norms, where they are known.
  NamedNumbers layers;               // With `layers`: each layer's norm.
  NamedNumbers grew;  // The five layers, or else parameters, furthest above their own recent norms.
  std::string fields;  // The caller's fields as a JSON object, or empty.

  [[nodiscard]] bool skipped() const { return !skip_reason.empty(); }
  // Returns whether a loss scale should back off.
  [[nodiscard]] bool overflowed() const {
    return skip_reason == "overflow" || skip_reason == "nonfinite";
  }
  [[nodiscard]] bool clipped() const;
};

class ReportSource;

// Reading a report never communicates, though it may wait for the device. Copies share one result.
class Report {
 public:
  explicit Report(std::shared_ptr<ReportSource> source) : source_(std::move(source)) {}

  // Returns whether `stats` would return at once.
  [[nodiscard]] bool ready() const;
  [[nodiscard]] const StepStats& stats() const;
  // Returns the report as a strict JSON object, in which non-finite numbers are null.
  [[nodiscard]] std::string json() const;

 private:
  std::shared_ptr<ReportSource> source_;
};

}  // namespace gradclip
