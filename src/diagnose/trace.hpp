// What tracing has found out about one step.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace gradclip {

struct StepStats;

// A micro-batch whose own gradient is not finite, or is far larger than usual.
struct Culprit {
  int rank = 0;
  int micro_batch = 0;
  double norm = 0;
  double ratio = 0;      // The norm divided by its baseline. It is infinite for a non-finite norm.
  std::string fields{};  // What the caller noted about the micro-batch, as a JSON object.
};

// Where a NaN or an infinity began. What was not measured is empty.
struct Origin {
  enum class Phase : std::uint8_t { kWeights, kInput, kForward, kLoss, kBackward };

  Phase phase = Phase::kForward;
  std::optional<std::string> module{};  // The empty name is the model itself.
  std::optional<std::string> parameter{};
  std::optional<int> rank{};
  std::optional<int> micro_batch{};
  std::string fields{};  // As in Culprit, or empty.
  int position = 0;      // Orders the ranks' origins within one pass. Lower is earlier.
};

struct Trace {
  std::vector<Culprit> culprits;
  std::string culprits_unknown;  // If culprits could not be measured, this says why.
  int traced_ranks = 0;
  std::string only_batch;  // The fields of a step's only micro-batch, if its norm has risen.
  double noise_scale = NAN;
  std::optional<Origin> origin;
};

// A trace whose measurements may still be on their way from a device.
class TraceSource {
 public:
  virtual ~TraceSource() = default;

  // Returns whether `read` would return without waiting for a device.
  [[nodiscard]] virtual bool ready() const = 0;
  // `step` is the outcome of the step that was traced. Only the first call does any work.
  virtual const Trace& read(const StepStats& step) = 0;
};

}  // namespace gradclip
