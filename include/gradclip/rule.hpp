// What a rule is. The built-in rules of rules.hpp use this same interface.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "gradclip/forecast.hpp"

namespace gradclip {

// What a rule wants measured.
struct Needs {
  double order = 2;           // Of `Measurements::norm`.
  bool tensor_norms = false;  // Each parameter's own norm, of order 2.
  bool row_norms = false;     // Each row's norm, of order 2, for gradients and for weights.
};

// One group's gradients as earlier rules have left them, without the loss scale. All are finite,
// and cover every rank's shards.
struct Measurements {
  double norm = 0;
  std::span<const std::string> names{};        // Of the group's parameters.
  std::span<const double> tensor_norms{};      // One for each name, if needed.
  std::span<const double> row_norms{};         // If needed: the rows that this rank has a part in.
  std::span<const double> weight_row_norms{};  // The same rows of the weights.
};

// What a rule does: any of these, in this order. The default does nothing.
struct Action {
  bool skip = false;  // Take no step. Other rules forget that they saw it.
  // One factor a row if the rule needs row norms, or else one a tensor; or empty.
  std::vector<double> factors{};
  double limit = kInfinity;  // Multiply by min(1, limit / (norm + eps)).
  double eps = 1e-6;
  double clamp = kInfinity;  // Clamp each element to [-clamp, clamp].
  std::string warning{};     // Shown to the user, once for each rule.
};

// One of a rule's settings, as saved with its state.
struct Setting {
  std::string name;
  double value = 0;
  bool whole = false;         // It is an integer.
  bool shapes_state = false;  // State that was learned under another value means something else.
};

// What a rule has learned.
struct Learned {
  using Averages = std::vector<std::pair<std::string, double>>;
  std::vector<double> values{};
  // For a rule with a number for each parameter, by name. `values` then holds its step count alone.
  std::optional<Averages> averages{};
  // More numbers, by name. A saved state may lack any of them, so a rule can gain one later.
  std::map<std::string, double> extras{};
};

// To add a rule, derive from this and define `name` and `decide`; with state, also `learned` and
// `restore`. Ranks must come to the same skip, limit and clamp.
class Rule {
 public:
  virtual ~Rule() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual Needs needs() const { return {}; }
  // Called once a step, before anything is written, unless a gradient is not finite. It may throw.
  virtual Action decide(const Measurements& measured) = 0;

  // The action, if it is the same in every step. A GPU then takes it without the host waiting.
  [[nodiscard]] virtual std::optional<Action> fixed_action() const { return {}; }
  // What the next `decide` will do, if that follows from the norm alone. A GPU then does it without
  // the host waiting, and `decide` is called once the norm has arrived, only to learn from it.
  [[nodiscard]] virtual std::optional<Forecast> forecast() const { return {}; }

  [[nodiscard]] virtual std::vector<Setting> settings() const { return {}; }
  [[nodiscard]] virtual Learned learned() const { return {}; }
  // Throws std::invalid_argument, and changes nothing, if the state does not fit.
  virtual void restore(const Learned& /*learned*/) {}
  // A function that takes the rule back to its present state.
  virtual std::function<void()> checkpoint() {
    return [this, before = learned()] { restore(before); };
  }
};

using Rules = std::vector<std::shared_ptr<Rule>>;

}  // namespace gradclip
