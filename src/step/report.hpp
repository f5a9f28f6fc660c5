// A report's numbers, which may still be on a device.
#pragma once

#include <functional>
#include <list>
#include <optional>

#include "diagnose/sketches.hpp"
#include "diagnose/trace.hpp"
#include "gradclip/report.hpp"
#include "reduce/buffers.hpp"

namespace gradclip {

// The bounds on a group's norm and elements once the step's writes are applied. If a later
// measurement lies outside these bounds, something else has changed the gradients.
struct AfterWrites {
  double order = 2;
  double least = 0;
  double most = kInfinity;
  double largest_element = kInfinity;
  bool clamped = false;
};

// One of the caller's values for the report and the log.
struct Field {
  std::string name;
  std::string json{};
  Buffer on_device{};  // One float64 on a device, which takes the place of `json`.
};

// A parameter whose replicas have different gradients, and the ranks that differ.
struct ReplicaMismatch {
  std::string name;
  std::vector<int> ranks;
};

// What a step that was clipped during the backward pass adds to its report.
struct InBackwardStats {
  double applied_norm = 0;  // The norm of the gradients that the optimizer received.
  // In a skipped step, the number of gradients that the optimizer had already received.
  std::int64_t already_stepped = 0;
};

// The report, and what only the engine reads.
struct StepRecord : StepStats {
  std::vector<AfterWrites> after;
  std::optional<InBackwardStats> in_backward;
  std::optional<Sketches> sketches;
  bool per_parameter = false;
  bool no_gradients = false;  // This rank has found no gradient.
  std::vector<ReplicaMismatch> replica_mismatches;
  std::shared_ptr<TraceSource> trace;  // It is null if the step is not traced.
  int fields_rank = -1;                // With several ranks, the rank that gave the fields.
  std::string error;                   // An error that a device found too late for it to be thrown.

  // Returns null if the step is not traced. It may wait for a device.
  const Trace* read_trace() const {  // NOLINT(modernize-use-nodiscard): reading also concludes it.
    return trace ? &trace->read(*this) : nullptr;
  }
};

// Holds a step's record. If a device has decided the step, the record is completed when it is read.
class ReportSource {
 public:
  using Completion = std::function<void(StepRecord&)>;

  ReportSource() = default;
  ReportSource(const ReportSource&) = delete;  // Completions point into it.
  ReportSource& operator=(const ReportSource&) = delete;

  // Keeps a buffer, which is on the host by the time that completions run.
  Buffer* keep(Buffer buffer) { return &buffers_.emplace_back(std::move(buffer)); }
  void when_read(Completion completion) { completions_.push_back(std::move(completion)); }
  // Starts copying the kept buffers and the fields to the host, so that reading the report waits
  // only for this step's work.
  void send(std::vector<Field> fields);

  // Returns whether the step's outcome is known, although its fields or its trace may not be.
  [[nodiscard]] bool is_on_host() const { return buffers_.empty(); }
  // Returns whether the whole report can be read without waiting for a device.
  [[nodiscard]] bool ready() const;
  // Returns the record. It waits if a device has decided the step.
  const StepRecord& read();
  // Returns the record with its fields, which may be on a device even if the host has decided.
  const StepRecord& read_with_fields();

  StepRecord record;

 private:
  void wait();

  std::list<Buffer> buffers_;
  std::vector<Field> fields_;
  std::optional<Downloads> downloads_;
  std::vector<Completion> completions_;
};

// Returns why a step was skipped, as in "the gradients of 'a' and 3 more are non-finite", followed
// by the origin if tracing has found it.
std::string describe_skip(const StepRecord& step);

// Returns a warning about an origin that no skip announces, or else "". That is an origin in a step
// whose gradients are finite, or an origin that a loss scaler takes for an ordinary overflow.
std::string describe_hidden_origin(const StepRecord& step);

}  // namespace gradclip
