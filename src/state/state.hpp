// A Clipper's saved state, and the one place that decides whether a state fits a Clipper.
//
// state.cpp describes the stored format. json.cpp reads and writes it for C++ callers, and
// gradclip/_clip/state.py does so for Python.
#pragma once

#include "plan/plan.hpp"
#include "step/step_options.hpp"

namespace gradclip {

inline constexpr int kStateVersion = 1;

using NumbersByName = std::map<std::string, double>;
using SizesByName = std::map<std::string, std::int64_t>;

// What one rule has learned. It has either `values`, or `steps` and `averages`.
struct SavedRule {
  std::map<std::string, std::string> settings;  // The values are text, since JSON has no infinity.
  std::optional<std::vector<double>> values;
  std::optional<double> steps;
  std::optional<NumbersByName> averages;
  NumbersByName extras;
};

// What belongs to one pipeline stage, or to the whole model if there are no stages.
struct SavedStage {
  std::map<std::string, SavedRule> learned;  // The keys are "group/position".
  SizesByName parameters;
};

struct SavedState : SavedStage {
  std::int64_t steps = 0;
  std::int64_t skips_in_a_row = 0;
  std::string rules;
  bool staged = false;
  // A checkpoint that several stages have saved together holds every stage's state here.
  std::map<std::string, SavedStage> by_stage;
};

struct LoadOptions {
  // Refuse a state that does not fit. Otherwise the rules that it does not fit start afresh.
  bool strict = true;
  // A framework has checked that the model is the same. Its trained parameters may then differ in
  // any way from the saved ones.
  bool model_was_checked = false;
  // A state in which no rule has learned anything fits any rules.
  bool may_follow_fixed_rule = false;
  // A rule that is written in Python has a state of its own, which the caller loads.
  bool has_python_state = false;
  // If the parameters are named only by their positions in a list, this is the list's length.
  std::optional<std::int64_t> unnamed_parameters{};
  // This rank's key in `SavedState::by_stage`.
  std::string stage{};
};

struct LoadResult {
  std::vector<std::string> loaded_keys;  // The keys of the rules that the state fits.
  std::string warning;                   // It is empty if the whole state fits.
};

// Saves and loads what an engine's rules have learned.
class RuleStates {
 public:
  RuleStates() = default;
  // The rules' present states are those with which they start afresh.
  explicit RuleStates(const std::vector<GroupSpec>& groups);

  // Returns a state without the step counts, which the engine adds.
  [[nodiscard]] SavedState save(const Plan& plan) const;
  // Throws std::invalid_argument, and changes nothing, if the state is damaged or is refused.
  LoadResult load(const SavedState& state, const Plan& plan, const LoadOptions& options);

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<Rule> rule;
    std::size_t plan_group = 0;
    Learned fresh;
  };

  LoadResult load_or_throw(const SavedState& state, const Plan& plan, const LoadOptions& options);
  void start_afresh();
  [[nodiscard]] bool learns() const;
  [[nodiscard]] bool has_averages() const;

  std::vector<Entry> entries_;
  std::string names_;  // As in `SavedState::rules`.
};

// Throws std::invalid_argument with this cause, in the words that all refused states share.
[[noreturn]] void refuse_state(const std::string& cause);
// Throws unless this release reads the version. Call it before reading anything else of a state.
void check_state_version(std::int64_t version);

std::string state_to_json(const SavedState& state);
// Throws std::invalid_argument if the text is not a state of this version.
SavedState state_from_json(const std::string& text);

}  // namespace gradclip
