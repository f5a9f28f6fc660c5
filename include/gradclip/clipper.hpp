// The Clipper: rules, groups, skipping, a report, a state and a step log, over CPU or CUDA memory.
//
//   gradclip::Clipper clipper({std::make_shared<gradclip::ZClip>()});
//   const auto report = clipper.clip({{"weight", gradclip::view(gradient)}});
//   if (!report.stats().skipped()) take_step();
//
// Bad input throws std::invalid_argument before anything is written. If the ranks communicate, all
// of them throw. Saved states and step logs have the same formats as in the Python package.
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
using AllReduce = std::function<void(std::span<std::int64_t> words, Reduce operation)>;

// One parameter's gradient on this rank.
//
// Per-tensor and per-row rules treat each rank's view as a whole tensor. So a per-row rule refuses
// a name that several ranks use, unless that parameter is `replicated`.
struct Parameter {
  std::string name;
  View gradient{};  // It is empty if the parameter has no gradient in this step.
  // A rule that needs row norms, such as AGC, also needs the weights, and the number of rows into
  // which the weights and the gradient divide.
  View weight{};
  std::int64_t rows = 1;
  // Every rank holds a replica of this gradient. All replicas are clipped, and only rank 0's counts
  // towards the norm. The first six steps compare the replicas, and throw if they differ.
  bool replicated = false;
};

// Parameters that are clipped by their own norm, or not at all.
struct Group {
  std::string name;
  std::vector<std::string> patterns;  // Names, or shell patterns such as "*.bias".
  Rules rules{};
  bool exempt = false;  // The group counts in no norm, but is unscaled and checked for NaN.
};

struct ClipperOptions {
  std::vector<Group> groups{};

  // All ranks must make the same calls, with the same options.
  AllReduce all_reduce{};
  int rank = 0;
  int ranks = 1;
  // If it is set, gradients and weights lie in this GPU's memory, and work is queued on its stream.
  std::optional<cuda::Queue> queue{};
  // `all_reduce` takes words in that GPU's memory, and queues its work on that stream, as NCCL
  // does.
  bool all_reduce_on_device = false;

  // Throw std::runtime_error for a non-finite step, instead of skipping it.
  bool error_if_nonfinite = false;
  // Throw std::runtime_error after this many skipped steps in a row. 0 sets no limit.
  std::int64_t max_skips = 100;
  // Report each parameter's norm.
  bool per_parameter = false;
  // Report a norm for each layer. A layer is this many leading components of a parameter's name,
  // so a depth of 2 gives layers such as "blocks.3".
  int layer_depth = 0;
  // Report a norm for each of these patterns, over the parameters that match it.
  std::vector<std::string> layer_patterns{};
  // Rank 0 appends one line for each step to this JSON Lines file.
  std::filesystem::path log{};
  // It is called with each warning. By default, warnings go to standard error.
  std::function<void(const std::string&)> warn{};
};

struct StepOptions {
  double loss_scale = 1;  // The factor that the gradients carry. Clipping divides it out.
  std::string fields{};   // A JSON object, whose members are added to the report and the log.
};

// A step that has been decided, but whose gradients have not been written yet. It refers to the
// gradients' memory.
class PendingClip {
 public:
  [[nodiscard]] Report report() const;
  // Unscales and clips the gradients in place. A second call writes nothing.
  Report apply();
  // Leaves the last multiplication to an optimizer that scales the gradients as it reads them. It
  // writes what a single factor cannot express, and returns the factor that all gradients still
  // need. If a GPU has decided the step, the host waits for it.
  double hand_off();

 private:
  friend class Clipper;
  struct Impl;
  explicit PendingClip(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<Impl> impl_;
};

class Clipper {
 public:
  // The rules apply in order, to all parameters outside the groups. Without rules, the Clipper only
  // measures, and skips non-finite steps. A rule holds its own state, so do not share a rule object
  // between Clippers.
  explicit Clipper(Rules rules = {}, ClipperOptions options = {});
  ~Clipper();
  Clipper(Clipper&& other) noexcept;
  Clipper& operator=(Clipper&& other) noexcept;

  // Measures the gradients, decides the step, and counts and logs it. It writes no gradient. If the
  // only rules are Norm and Value, it does not wait for a GPU, except in the first steps on several
  // ranks.
  PendingClip prepare(const std::vector<Parameter>& parameters, const StepOptions& options = {});
  // Does the same as `prepare`, followed by `PendingClip::apply`.
  Report clip(const std::vector<Parameter>& parameters, const StepOptions& options = {});

  // Returns the step count and what the rules have learned, as JSON. It does not communicate.
  std::string save_state(const std::vector<Parameter>& parameters);
  // Resumes from what `save_state` returned. It throws std::invalid_argument, and changes nothing,
  // if the state is damaged or has a newer version. With `strict`, it also throws for the state of
  // another rule or model. Without `strict`, the rules that the state does not fit start afresh.
  void load_state(const std::string& state, const std::vector<Parameter>& parameters,
                  bool strict = true);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace gradclip
