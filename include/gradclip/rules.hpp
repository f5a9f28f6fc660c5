// The built-in rules. They see only norms: they touch no gradient, and never communicate.
//
// Zero and non-finite norms never start or lower a rule's state. A bad setting or state throws
// std::invalid_argument, and changes nothing. docs/rules.md says when to choose each rule.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gradclip/rule.hpp"

namespace gradclip {

// A rule's settings, under the names that they have in Python.
using SettingsByName = std::map<std::string, double>;

// Creates one of the rules in `kBuiltInRules`. Throws std::invalid_argument for an unknown name,
// or if a setting is missing or out of range.
std::shared_ptr<Rule> make_rule(std::string_view name, const SettingsByName& settings);

// Multiplies the gradients by min(1, max_norm / (norm + eps)). An infinite limit only measures.
class Norm : public Rule {
 public:
  explicit Norm(double max_norm, double order = 2, double eps = 1e-6);
  static std::shared_ptr<Rule> make(const SettingsByName& settings);

  [[nodiscard]] std::string name() const override { return "Norm"; }
  [[nodiscard]] Needs needs() const override { return {.order = order_}; }
  Action decide(const Measurements& /*measured*/) override { return action_; }
  [[nodiscard]] std::optional<Action> fixed_action() const override { return action_; }

 private:
  Action action_;
  double order_;
};

// Clamps each element to [-limit, limit]. `order` is the order of the norm that is reported.
class Value : public Rule {
 public:
  explicit Value(double limit, double order = 2);
  static std::shared_ptr<Rule> make(const SettingsByName& settings);

  [[nodiscard]] std::string name() const override { return "Value"; }
  [[nodiscard]] Needs needs() const override { return {.order = order_}; }
  Action decide(const Measurements& /*measured*/) override { return action_; }
  [[nodiscard]] std::optional<Action> fixed_action() const override { return action_; }

 private:
  Action action_;
  double order_;
};

// Skips the step when the norm is above `max_norm`.
class SkipAbove : public Rule {
 public:
  explicit SkipAbove(double max_norm, double order = 2);
  static std::shared_ptr<Rule> make(const SettingsByName& settings);

  [[nodiscard]] std::string name() const override { return "SkipAbove"; }
  [[nodiscard]] Needs needs() const override { return {.order = order_}; }
  [[nodiscard]] Clipping clipping() const override { return Clipping::kOnlySkips; }
  Action decide(const Measurements& measured) override;
  [[nodiscard]] std::optional<Forecast> forecast() const override;
  [[nodiscard]] std::vector<Setting> settings() const override;

 private:
  double max_norm_;
  double order_;
};

// A base for rules whose state is a step count and a fixed number of finite, non-negative values.
class LearningRule : public Rule {
 public:
  [[nodiscard]] Learned learned() const override { return {.values = state_}; }
  void restore(const Learned& learned) override;

 protected:
  // `size` includes the step count.
  explicit LearningRule(std::size_t size) : state_(size) {}

  // Returns the number of steps that the rule has learned from.
  [[nodiscard]] double steps() const { return state_[0]; }
  // Counts one more step, and returns the new count.
  double count_step() { return state_[0] += 1; }
  // Returns the state without the step count.
  std::span<double> values() { return std::span(state_).subspan(1); }
  [[nodiscard]] std::span<const double> values() const { return std::span(state_).subspan(1); }

 private:
  std::vector<double> state_;
};

// Skips the step when the norm lies more than `sigmas` standard deviations above the mean of the
// latest `window` norms that were not skipped, and is also 2.3 times the highest level that has
// lately been ordinary. The rule starts once it has seen half a window.
class SkipSpikes : public LearningRule {
 public:
  // The rule accepts a rise after this many skips in a row. It also accepts any level that it has
  // skipped this many times, such as the norm of a second task's batches.
  static constexpr int kLongestSpike = 8;

  explicit SkipSpikes(std::int64_t window = 128, double sigmas = 6, double order = 2);
  static std::shared_ptr<Rule> make(const SettingsByName& settings);

  [[nodiscard]] std::string name() const override { return "SkipSpikes"; }
  [[nodiscard]] Needs needs() const override { return {.order = order_}; }
  [[nodiscard]] Clipping clipping() const override { return Clipping::kOnlySkips; }
  Action decide(const Measurements& measured) override;
  [[nodiscard]] std::optional<Forecast> forecast() const override;
  [[nodiscard]] std::vector<Setting> settings() const override;
  [[nodiscard]] Learned learned() const override;
  void restore(const Learned& learned) override;

 private:
  [[nodiscard]] bool has_started() const;
  [[nodiscard]] std::vector<double> window_norms() const;
  [[nodiscard]] double threshold() const;
  void learn_from_spike(double norm);
  void learn_from_accepted(double norm);
  void accept_level(double level);
  void move_window_to(double level);
  void raise_levels(double norm);

  double highest_ = 0;           // The highest norm so far. It fades with every step.
  double ordinary_ = 0;          // The highest level that has come twice within a short time.
  double highest_ever_ = 0;      // The highest norm that the rule has accepted since it started.
  std::vector<double> skipped_;  // The latest skipped norms, the oldest first.
  std::int64_t window_;
  double sigmas_;
  double order_;
};

// ZClip (arXiv 2504.02507) clips norms that lie far above their moving average.
class ZClip : public LearningRule {
 public:
  struct Settings {
    double alpha = 0.97;
    double z_threshold = 2.5;
    std::int64_t warmup_steps = 25;
    double max_norm = 1;
    double eps = 1e-6;
    double order = 2;
  };

  ZClip() : ZClip(Settings{}) {}
  explicit ZClip(const Settings& settings);
  static std::shared_ptr<Rule> make(const SettingsByName& settings);

  [[nodiscard]] std::string name() const override { return "ZClip"; }
  [[nodiscard]] Needs needs() const override { return {.order = settings_.order}; }
  Action decide(const Measurements& measured) override;
  [[nodiscard]] std::optional<Forecast> forecast() const override;
  [[nodiscard]] std::vector<Setting> settings() const override;
  [[nodiscard]] Learned learned() const override;
  void restore(const Learned& learned) override;

 private:
  // Learns from this step's norm, and returns the step's limit.
  double limit(double norm);
  [[nodiscard]] Forecast::ZScore curve() const;

  Settings settings_;
  double spike_share_ = 0;  // A moving average of the share of steps that were spikes.
};

// AutoClip (arXiv 2007.14469) clips to a percentile of the latest norms, this step's included.
class AutoClip : public LearningRule {
 public:
  static constexpr std::int64_t kLongestHistory = 1'000'000;

  explicit AutoClip(double percentile = 10, std::int64_t history = 10'000, double order = 2,
                    double eps = 1e-6);
  static std::shared_ptr<Rule> make(const SettingsByName& settings);

  [[nodiscard]] std::string name() const override { return "AutoClip"; }
  [[nodiscard]] Needs needs() const override { return {.order = order_}; }
  Action decide(const Measurements& measured) override;
  [[nodiscard]] std::optional<Forecast> forecast() const override;
  [[nodiscard]] std::vector<Setting> settings() const override;

 private:
  // Learns from this step's norm, and returns the step's limit.
  double limit(double norm);
  [[nodiscard]] Forecast::Percentile curve() const;

  double percentile_;
  double order_;
  double eps_;
};

// AdaGC (arXiv 2502.11034) holds each tensor near the moving average of its own clipped norms.
class AdaGC : public LearningRule {
 public:
  struct Settings {
    double relative_limit = 1.05;
    double beta = 0.98;
    std::int64_t warmup_steps = 100;
    double warmup_norm = 1;
  };

  AdaGC() : AdaGC(0, Settings{}) {}
  // `tensors` is the number of averages to begin with. It may be 0, because the rule keeps its
  // averages by name, and follows parameters that are added or reordered.
  AdaGC(std::size_t tensors, const Settings& settings);
  static std::shared_ptr<Rule> make(const SettingsByName& settings);

  [[nodiscard]] std::string name() const override { return "AdaGC"; }
  [[nodiscard]] Needs needs() const override { return {.tensor_norms = true}; }
  Action decide(const Measurements& measured) override;
  [[nodiscard]] std::vector<Setting> settings() const override;
  [[nodiscard]] Learned learned() const override;
  void restore(const Learned& learned) override;

 private:
  void put_first(std::span<const std::string> names);
  double warmup_factor(std::size_t tensor, double norm, double total_norm);
  double adaptive_factor(std::size_t tensor, double norm);

  Settings settings_;
  std::vector<std::string> names_;  // The name of each average's parameter.
  std::vector<double> cuts_;  // For each parameter, a moving average of the share that was cut off.
};

// AGC (arXiv 2102.06171) holds each row's gradient norm to a share of that row's weight norm.
class AGC : public Rule {
 public:
  explicit AGC(double ratio = 0.01, double eps = 1e-3);
  static std::shared_ptr<Rule> make(const SettingsByName& settings);

  [[nodiscard]] std::string name() const override { return "AGC"; }
  [[nodiscard]] Needs needs() const override { return {.row_norms = true}; }
  Action decide(const Measurements& measured) override;
  [[nodiscard]] std::vector<Setting> settings() const override;

 private:
  double ratio_;
  double eps_;
};

struct BuiltInRule {
  std::string_view name;
  std::shared_ptr<Rule> (*make)(const SettingsByName& settings);
};

// The rules that `make_rule`, and so Python, can create.
inline constexpr std::array kBuiltInRules{
    BuiltInRule{"Norm", &Norm::make},           BuiltInRule{"Value", &Value::make},
    BuiltInRule{"SkipAbove", &SkipAbove::make}, BuiltInRule{"SkipSpikes", &SkipSpikes::make},
    BuiltInRule{"ZClip", &ZClip::make},         BuiltInRule{"AutoClip", &AutoClip::make},
    BuiltInRule{"AdaGC", &AdaGC::make},         BuiltInRule{"AGC", &AGC::make},
};

}  // namespace gradclip
