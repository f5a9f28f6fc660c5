// The message that ranks exchange: one rank's share of a norm, as integers.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

namespace gradclip {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

enum class Reduce : std::uint8_t { sum, max };

// Returns the operation that combines partial norms of this order, word by word.
constexpr Reduce reduction(double order) {
  return order == kInfinity || order == -kInfinity ? Reduce::max : Reduce::sum;
}

// Returns whether this order needs a first round to find a `peak`. The peak is the largest
// magnitude for a positive order, and the smallest magnitude for a negative order.
constexpr bool needs_peak(double order) {
  return reduction(order) == Reduce::sum && order != 0 && order != 1 && order != 2;
}

struct PartialNorm {
  // Positions in `words`. The first five are flags, set when above zero.
  enum Word : int {
    kNan,      // An element is NaN.
    kInf,      // An element is infinite.
    kRefused,  // A rank refused its gradients.
    kBounded,  // The sum comes from the fast pass, so it has a small, bounded error.
    kRough,    // The sum comes from outside this library, and promises no last bit.
    kKey,      // Order +inf: the float64 bits of the result. Order -inf: INT64_MAX minus them.
    kLimbs,    // The sum of |x|^order: limb i weighs 2^(32 * (i - kUnitLimb)).
  };
  // The limbs can hold the sum of the squares of any 2^64 float64 numbers. A measured limb is below
  // 2^32, so 2^31 partial norms add up without overflow.
  static constexpr int kUnitLimb = 68;
  static constexpr int kLimbCount = 136;
  static constexpr int kWords = kLimbs + kLimbCount;

  std::array<std::int64_t, kWords> words{};

  // Combines two partial norms within one process, as an all-reduce would.
  void merge(const PartialNorm& other, Reduce operation);
};

// A finished norm, and what to do about it.
struct Verdict {
  // The same as `rounded`, except that it does not overflow. With Question::float64, it has
  // float64's precision.
  double norm = 0;
  double factor = 1;       // min(1, max_norm / (norm + eps)); 1 if refused.
  float rounded = 0;       // The norm, rounded once to float32; NaN if refused.
  bool nonfinite = false;  // An element is NaN or infinite.
  bool refused = false;
  // The norm is too near a rounding boundary, so it must be measured again with `exact`.
  bool unsettled = false;
};

// The settings for `finish`.
struct Question {
  double order = 2;
  double max_norm = kInfinity;
  double eps = 1e-6;
  double peak = 1;       // As given to `measure`.
  bool float64 = false;  // Keep float64 precision in `Verdict::norm`.
};

// Turns a combined partial norm into the norm. Equal words give equal bits on every machine.
Verdict finish(const PartialNorm& total, const Question& question = {});

// Returns min(1, max_norm / (norm + eps)). A NaN norm gives NaN, unless the limit is infinite.
double clip_factor(double norm, double max_norm, double eps = 1e-6);

}  // namespace gradclip
