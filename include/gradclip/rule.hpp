// The interface of a rule: measurements go in, and an action comes out. The built-in rules of
// rules.hpp use this same interface.
#pragma once

#include <cstdint>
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

// The measurements that a rule needs.
struct Needs {
  double order = 2;           // The order of `Measurements::norm`.
  bool tensor_norms = false;  // Each parameter's own L2 norm.
  bool row_norms = false;     // Each row's L2 norm, for the gradients and for the weights.
};

// The norms of one group's gradients, as earlier rules would leave them and without the loss scale.
// All norms are finite, and cover every rank's shards. What the rule does not need is empty.
struct Measurements {
  double norm = 0;
  std::span<const std::string> names{};    // The names of the group's parameters.
  std::span<const double> tensor_norms{};  // One norm for each name.
  std::span<const double> row_norms{};     // One norm for each row that this rank has a shard of.
  std::span<const double> weight_row_norms{};  // The norms of the same rows of the weights.
};

// What a rule does in one step. The members take effect in this order, and their defaults do
// nothing.
struct Action {
  // The optimizer takes no step, and the other rules forget that they saw this step.
  bool skip = false;
  // One factor for each row if the rule needs row norms, and otherwise one for each tensor. It may
  // also be empty.
  std::vector<double> factors{};
  // The gradients are multiplied by min(1, limit / (norm + eps)).
  double limit = kInfinity;
  double eps = 1e-6;
  // Each element is clamped to [-clamp, clamp].
  double clamp = kInfinity;
  // A message for the user. It is not shown again if this rule repeats it, even with other numbers.
  std::string warning{};
};

// One of a rule's settings. The settings are saved with the rule's state, and ranks compare them.
struct Setting {
  std::string name;
  double value = 0;
  // The value is an integer.
  bool whole = false;
  // The rule's state depends on this setting, so a state with another value does not fit.
  bool shapes_state = false;
};

// What a rule has learned from earlier steps.
struct Learned {
  using Averages = std::vector<std::pair<std::string, double>>;
  std::vector<double> values{};
  // A rule that keeps one number for each parameter stores them here, by name. `values` then holds
  // only the rule's step count.
  std::optional<Averages> averages{};
  // Further numbers, by name. A saved state may lack any of them, so a later release can add more.
  std::map<std::string, double> extras{};
};

// Whether a rule clips gradients. That decides what becomes of a framework's own limit.
enum class Clipping : std::uint8_t {
  kClips,      // The rule replaces the framework's limit.
  kOnlySkips,  // The framework's limit follows the rule.
  kUnknown,    // The framework's limit applies in each step in which the rule does not ask to clip.
};

// To write a rule, derive from this class and define `name` and `decide`. A rule with state also
// defines `learned` and `restore`. All ranks must come to the same skip, limit and clamp.
class Rule {
 public:
  virtual ~Rule() = default;

  // Returns the name that reports and saved states use.
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual Needs needs() const { return {}; }
  [[nodiscard]] virtual Clipping clipping() const { return Clipping::kClips; }

  // Decides one step, and learns from it. It is called before anything is written, so it may throw.
  // It is not called if a gradient is non-finite.
  virtual Action decide(const Measurements& measured) = 0;

  // Returns the action if it is the same in every step. A GPU can then carry it out while the host
  // runs ahead.
  [[nodiscard]] virtual std::optional<Action> fixed_action() const { return {}; }
  // Returns what the next `decide` will do, if that depends only on the norm. A GPU can then carry
  // it out, and `decide` is called once the norm has arrived, only so that the rule learns from it.
  [[nodiscard]] virtual std::optional<Forecast> forecast() const { return {}; }

  [[nodiscard]] virtual std::vector<Setting> settings() const { return {}; }
  [[nodiscard]] virtual Learned learned() const { return {}; }
  // Takes over a state that `learned` returned. If the state is not valid, it throws
  // std::invalid_argument and changes nothing.
  virtual void restore(const Learned& /*learned*/) {}
  // Returns a function that takes the rule back to its present state.
  virtual std::function<void()> checkpoint() {
    return [this, before = learned()] { restore(before); };
  }
};

using Rules = std::vector<std::shared_ptr<Rule>>;

}  // namespace gradclip
