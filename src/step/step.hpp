// One optimizer step, from the first measurement of its gradients until it ends.
//
// A step may be decided more than once, as by clip() and then step(). While it is open, all that it
// has done is provisional: it can take back what the rules have learned, and replace its log line.
// Ending it makes its count, its rules' state and its log line final.
#pragma once

#include "step/decide.hpp"
#include "step/tracker.hpp"

namespace gradclip {

class Step {
 public:
  explicit Step(std::int64_t number) : number_(number) {}

  // Turns a measurement into a decision. If the step has been decided before, and the gradients
  // are as that decision left them, the earlier decision stands. Throws, with nothing written, if a
  // rule throws, or for `error_if_nonfinite`.
  Decision decide(ReducedNorms& measured);

  // Hands the step to the tracker, which counts and logs it.
  void end(StepTracker& tracker);

  // This is the only record of whether the step is open, for C++ and for Python.
  [[nodiscard]] bool is_open() const { return is_open_; }
  // False for a step that began while a CUDA graph was being captured. Its numbers exist only in
  // the graph's replays, so it is never counted or logged, and no later decision continues it.
  [[nodiscard]] bool is_counted() const { return is_counted_; }

  [[nodiscard]] const EarlierDecision& latest() const { return latest_; }
  [[nodiscard]] StepTracker::Entry entry() const { return {latest_.report, log_name_, announced_}; }

 private:
  void start_record(const ReducedNorms& measured, StepRecord& record);
  void add_fields(const std::vector<Field>& fields);

  std::int64_t number_;
  bool is_open_ = true;
  bool is_counted_ = true;
  EarlierDecision latest_;
  std::shared_ptr<RuleCheckpoints> checkpoints_ = std::make_shared<RuleCheckpoints>();
  std::shared_ptr<Announced> announced_ = std::make_shared<Announced>();
  std::vector<Field> fields_;
  std::optional<std::string> log_name_;
};

}  // namespace gradclip
