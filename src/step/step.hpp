// One optimizer step, from the first look at its gradients until it ends.
//
// A step may be decided more than once, as by clip() and then step(). Until it ends, all that it
// has done is provisional: it can take back what the rules have learned, and nothing has counted
// it. Ending it makes its count, its rules' state and its log line final.
#pragma once

#include "step/decide.hpp"
#include "step/tracker.hpp"

namespace gradclip {

class Step {
 public:
  explicit Step(std::int64_t number) : number_(number) {}

  // The latest decision stands if the gradients are as it has left them. Throws, with nothing
  // written, if a rule throws, or for `error_if_nonfinite`.
  Decision decide(Measurement& measured);

  [[nodiscard]] const EarlierDecision& latest() const { return latest_; }
  [[nodiscard]] StepTracker::Entry entry() const { return {latest_.report, log_name_}; }

 private:
  void add_fields(const std::vector<Field>& fields);

  std::int64_t number_;
  EarlierDecision latest_;
  std::shared_ptr<RuleCheckpoints> checkpoints_ = std::make_shared<RuleCheckpoints>();
  std::vector<Field> fields_;
  std::string replica_mismatches_;
  std::optional<std::string> log_name_;
};

}  // namespace gradclip
