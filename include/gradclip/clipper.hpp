// The Clipper: rules, groups, skipping, a report, a state and a step log, over CPU or CUDA memory.
//
//   gradclip::Clipper clipper({std::make_shared<gradclip::ZClip>()});
//   const auto report = clipper.clip({{"weight", gradclip::view(gradient)}});
//   if (!report.stats().skipped()) take_step();
//
// Bad input throws std::invalid_argument before anything is written; on every rank, if they
// communicate. States and logs are those of the Python package.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gradclip/cuda.hpp"
#include "gradclip/report.hpp"
#include "gradclip/rule.hpp"
#include "gradclip/view.hpp"

namespace gradclip {

// Combines `words` in place across the ranks that hold different gradients.
using AllReduce = std::function<void(std::span<std::int64_t> words, Reduce how)>;

// Per-tensor and per-row rules take each rank's tensor as a whole one. So with a per-row rule, a
// name that several ranks use is refused, unless it is `replicated`.
struct Parameter {
  std::string name;
  View gradient{};  // Empty if it has none in this step.
  // For rules that need row norms, as AGC does: the weights, and into how many rows both divide.
  View weight{};
  std::int64_t rows = 1;
  // Every rank holds a copy of this gradient. All copies are clipped; that of rank 0 is counted.
  // The first six steps compare them, and throw if they differ.
  bool replicated = false;
};

// Parameters that are clipped by their own norm, or not at all.
struct Group {
  std::string name;
  std::vector<std::string> patterns;  // Names, or shell patterns such as "*.bias".
  Rules rules{};
  bool exempt = false;  // Left out of every norm, but still unscaled and checked for NaN.
};

struct ClipperOptions {
  std::vector<Group> groups{};

  // All ranks make the same calls, with the same options.
  AllReduce all_reduce{};
  int rank = 0;
  int ranks = 1;
  // Where set, gradients and weights lie in this GPU's memory, and work is queued on its stream.
  std::optional<cuda::Queue> queue{};
  // `all_reduce` takes words in that GPU's memory, and queues its work on that stream, as NCCL
  // does.
  bool all_reduce_on_device = false;

  bool error_if_nonfinite = false;  // Throw std::runtime_error instead of skipping.
  std::int64_t max_skips = 100;     // Throw std::runtime_error after so many in a row; 0 for never.
  bool per_parameter = false;       // Report each parameter's norm.
  int layer_depth = 0;              // Report the norms of names' first so many parts: "blocks.3"...
  std::vector<std::string> layer_patterns{};  // ...or of those that match each of these.
  std::filesystem::path log{};                // Rank 0 appends each step to this JSON Lines file.
  std::function<void(const std::string&)> warn{};  // The default prints to standard error.
};

struct StepOptions {
  double loss_scale = 1;  // The gradients carry it. Clipping takes it out.
  std::string fields{};   // A JSON object, for the report and the log.
};

// A step that is decided, but not written. It refers to the gradients' memory.
class PendingClip {
 public:
  [[nodiscard]] Report report() const;
  // Unscales and clips; only the first call writes.
  Report apply();
  // For an optimizer that multiplies as it reads. Writes what one factor cannot express, and
  // returns the factor that all gradients still need. It may wait for the GPU, or write all and
  // return 1.
  double hand_off();

 private:
  friend class Clipper;
  struct Impl;
  explicit PendingClip(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<Impl> impl_;
};

class Clipper {
 public:
  // The rules apply in order, to all parameters outside the groups; with none, it only measures and
  // skips. They keep their state in themselves, so give each Clipper its own.
  explicit Clipper(Rules rules = {}, ClipperOptions options = {});
  ~Clipper();
  Clipper(Clipper&& other) noexcept;
  Clipper& operator=(Clipper&& other) noexcept;

  // Measures, communicates and decides; counts the step and logs it. With Norm and Value alone it
  // does not wait for a GPU, except in the first steps on several ranks.
  PendingClip prepare(const std::vector<Parameter>& parameters, const StepOptions& options = {});
  Report clip(const std::vector<Parameter>& parameters, const StepOptions& options = {});

  // The step count and what the rules have learned, as JSON. Neither communicates.
  std::string save_state(const std::vector<Parameter>& parameters);
  // Throws std::invalid_argument, and changes nothing, for damaged state or a newer version; and,
  // if `strict`, for another rule or model. Otherwise what does not fit starts afresh.
  void load_state(const std::string& state, const std::vector<Parameter>& parameters,
                  bool strict = true);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace gradclip
