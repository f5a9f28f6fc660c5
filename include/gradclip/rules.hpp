// Adaptive rules: from norms to a limit or to factors. They touch no gradient and no other rank.
// Zero and non-finite norms never start or lower a rule's state. Bad settings or state throw
// std::invalid_argument and change nothing. A state is a fixed number of finite doubles.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace gradclip {

// The state of a rule, to save and restore.
class RuleState {
 public:
  [[nodiscard]] const std::vector<double>& state() const { return state_; }
  void load(std::span<const double> state);

 protected:
  explicit RuleState(std::size_t size) : state_(size) {}
  // Entry 0 counts the steps that the rule has learned from.
  [[nodiscard]] double steps() const { return state_[0]; }
  double count_step() { return state_[0] += 1; }
  std::span<double> values() { return std::span(state_).subspan(1); }

 private:
  std::vector<double> state_;
};

// ZClip (arXiv 2504.02507): clips norms that lie far above their moving average.
class ZClip : public RuleState {
 public:
  struct Settings {
    double alpha = 0.97;
    double z_threshold = 2.5;
    std::int64_t warmup_steps = 25;
    double max_norm = 1;
    double eps = 1e-6;
  };
  ZClip() : ZClip(Settings{}) {}
  explicit ZClip(const Settings& settings);
  double limit(double norm);

 private:
  Settings settings_;
};

// AutoClip (arXiv 2007.14469): the limit is a percentile of the latest norms, this one included.
class AutoClip : public RuleState {
 public:
  static constexpr std::int64_t kLongestHistory = 1'000'000;
  explicit AutoClip(double percentile = 10, std::int64_t history = 10'000);
  double limit(double norm);

 private:
  double percentile_;
};

// AdaGC (arXiv 2502.11034): each tensor is held near the moving average of its own clipped norms.
class AdaGC : public RuleState {
 public:
  struct Settings {
    double relative_limit = 1.05;
    double beta = 0.98;
    std::int64_t warmup_steps = 100;
    double warmup_norm = 1;
  };
  explicit AdaGC(std::size_t tensors) : AdaGC(tensors, Settings{}) {}
  AdaGC(std::size_t tensors, const Settings& settings);
  // One factor for each tensor's norm. `total` is the norm of all gradients.
  std::vector<double> factors(std::span<const double> norms, double total);

 private:
  Settings settings_;
};

// AGC (arXiv 2102.06171): each output unit's gradient is held to a share of its weights' norm.
class AGC {
 public:
  explicit AGC(double ratio = 0.01, double eps = 1e-3);
  // One factor a unit, from sums of squares as `row_squares` gives them.
  void factors(std::span<const double> weight_squares, std::span<const double> gradient_squares,
               std::span<double> out) const;

 private:
  double ratio_;
  double eps_;
};

}  // namespace gradclip
