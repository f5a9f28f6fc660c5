// The built-in rules. They touch no gradient and no other rank. Zero and non-finite norms never
// start or lower a rule's state. Bad settings or state throw std::invalid_argument and change
// nothing.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "gradclip/rule.hpp"

namespace gradclip {

// Multiplies the gradients by min(1, max_norm / (norm + eps)). An infinite limit only measures.
class Norm : public Rule {
 public:
  explicit Norm(double max_norm, double order = 2, double eps = 1e-6);
  [[nodiscard]] std::string name() const override { return "Norm"; }
  [[nodiscard]] Needs needs() const override { return {order_}; }
  Action decide(const Measurements& /*measured*/) override { return action_; }
  [[nodiscard]] std::optional<Action> fixed_action() const override { return action_; }

 private:
  Action action_;
  double order_;
};

// Clamps each element to [-limit, limit]. `order` is that of the reported norm.
class Value : public Rule {
 public:
  explicit Value(double limit, double order = 2);
  [[nodiscard]] std::string name() const override { return "Value"; }
  [[nodiscard]] Needs needs() const override { return {order_}; }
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
  [[nodiscard]] std::string name() const override { return "SkipAbove"; }
  [[nodiscard]] Needs needs() const override { return {order_}; }
  Action decide(const Measurements& measured) override;
  [[nodiscard]] std::optional<Forecast> forecast() const override;
  [[nodiscard]] std::vector<Setting> settings() const override;

 private:
  double max_norm_;
  double order_;
};

// A rule whose state is a fixed number of finite doubles, none negative.
class LearningRule : public Rule {
 public:
  [[nodiscard]] Learned learned() const override { return {state_}; }
  void restore(const Learned& learned) override;

 protected:
  explicit LearningRule(std::size_t size) : state_(size) {}
  // Entry 0 counts the steps that the rule has learned from.
  [[nodiscard]] double steps() const { return state_[0]; }
  double count_step() { return state_[0] += 1; }
  std::span<double> values() { return std::span(state_).subspan(1); }
  [[nodiscard]] std::span<const double> values() const { return std::span(state_).subspan(1); }

 private:
  std::vector<double> state_;
};

// Skips the step when the norm lies more than `sigmas` standard deviations above the mean of the
// latest `window` norms that were not skipped, and is also 2.3 times the highest level that has
// lately been ordinary. It starts once it has seen half a window.
class SkipSpikes : public LearningRule {
 public:
  // After this many skips in a row the rise is taken to last, and becomes the new level.
  static constexpr int kLongestSpike = 8;
  explicit SkipSpikes(std::int64_t window = 128, double sigmas = 6, double order = 2);
  [[nodiscard]] std::string name() const override { return "SkipSpikes"; }
  [[nodiscard]] Needs needs() const override { return {order_}; }
  Action decide(const Measurements& measured) override;
  [[nodiscard]] std::optional<Forecast> forecast() const override;
  [[nodiscard]] std::vector<Setting> settings() const override;
  [[nodiscard]] Learned learned() const override;
  void restore(const Learned& learned) override;

 private:
  [[nodiscard]] bool has_started() const;
  [[nodiscard]] std::vector<double> recent() const;
  [[nodiscard]] double threshold() const;
  void note_spike(double norm);
  void raise_levels(double norm);

  double highest_ = 0;       // Of the norms so far, each of which fades with every step.
  double ordinary_ = 0;      // The highest level that has come twice within a short time.
  double highest_ever_ = 0;  // Of those that have passed the test.
  std::int64_t window_;
  double sigmas_;
  double order_;
};

// ZClip (arXiv 2504.02507): clips norms that lie far above their moving average.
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
  [[nodiscard]] std::string name() const override { return "ZClip"; }
  [[nodiscard]] Needs needs() const override { return {settings_.order}; }
  Action decide(const Measurements& measured) override;
  [[nodiscard]] std::optional<Forecast> forecast() const override;
  [[nodiscard]] std::vector<Setting> settings() const override;
  [[nodiscard]] Learned learned() const override;
  void restore(const Learned& learned) override;

 private:
  // Learns from this step's norm, and returns its limit.
  double limit(double norm);
  [[nodiscard]] Forecast::ZScore curve() const;

  Settings settings_;
  double spike_share_ = 0;  // A moving average.
};

// AutoClip (arXiv 2007.14469): the limit is a percentile of the latest norms, this one included.
class AutoClip : public LearningRule {
 public:
  static constexpr std::int64_t kLongestHistory = 1'000'000;
  explicit AutoClip(double percentile = 10, std::int64_t history = 10'000, double order = 2,
                    double eps = 1e-6);
  [[nodiscard]] std::string name() const override { return "AutoClip"; }
  [[nodiscard]] Needs needs() const override { return {order_}; }
  Action decide(const Measurements& measured) override;
  [[nodiscard]] std::optional<Forecast> forecast() const override;
  [[nodiscard]] std::vector<Setting> settings() const override;

 private:
  // Learns from this step's norm, and returns its limit.
  double limit(double norm);
  [[nodiscard]] Forecast::Percentile curve() const;

  double percentile_;
  double order_;
  double eps_;
};

// AdaGC (arXiv 2502.11034): each tensor is held near the moving average of its own clipped norms.
class AdaGC : public LearningRule {
 public:
  struct Settings {
    double relative_limit = 1.05;
    double beta = 0.98;
    std::int64_t warmup_steps = 100;
    double warmup_norm = 1;
  };
  // Averages go by name, and follow parameters that are added or reordered. So `tensors`, the
  // number of averages to begin with, may be 0.
  AdaGC() : AdaGC(0, Settings{}) {}
  AdaGC(std::size_t tensors, const Settings& settings);
  [[nodiscard]] std::string name() const override { return "AdaGC"; }
  [[nodiscard]] Needs needs() const override { return {.tensor_norms = true}; }
  Action decide(const Measurements& measured) override;
  [[nodiscard]] std::vector<Setting> settings() const override;
  [[nodiscard]] Learned learned() const override;
  void restore(const Learned& learned) override;

 private:
  void put_first(std::span<const std::string> names);
  std::vector<double> leading_factors(std::span<const double> norms, double total);

  Settings settings_;
  std::vector<std::string> names_;  // Of the averages.
  std::vector<double> cuts_;  // For each, the moving average of the share that has been cut off.
};

// AGC (arXiv 2102.06171): each output unit's gradient is held to a share of its weights' norm.
class AGC : public Rule {
 public:
  explicit AGC(double ratio = 0.01, double eps = 1e-3);
  [[nodiscard]] std::string name() const override { return "AGC"; }
  [[nodiscard]] Needs needs() const override { return {.row_norms = true}; }
  Action decide(const Measurements& measured) override;
  [[nodiscard]] std::vector<Setting> settings() const override;

 private:
  double ratio_;
  double eps_;
};

}  // namespace gradclip
