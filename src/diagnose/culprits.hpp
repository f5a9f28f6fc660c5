// Decides which micro-batches of a step stand out, from the norms of their own gradients.
#pragma once

#include <deque>

#include "diagnose/trace.hpp"

namespace gradclip {

struct MicroBatchSize {
  double norm = 0;
  double tokens = 1;  // It is 1 for all micro-batches if the caller does not count tokens.
};

// Judges one rank's micro-batches. It compares each with two baselines: the median of the step's
// micro-batches on all ranks, and the median of this rank's recent micro-batches.
class CulpritJudge {
 public:
  // Takes this rank's micro-batches of a new step. The other methods are about that step.
  void start_step(std::vector<MicroBatchSize> sizes);

  // Returns whether any of them could be a culprit. If none could on any rank, the ranks need not
  // compare their micro-batches.
  [[nodiscard]] bool has_suspect() const;
  // Returns whether the first micro-batch is far above this rank's recent micro-batches.
  [[nodiscard]] bool first_has_risen() const;
  // Returns a histogram of the finite norms. Its length is fixed, so that the ranks can add theirs
  // up, and find the step's median without gathering every norm.
  [[nodiscard]] std::vector<double> histogram() const;
  // Returns this rank's culprits, given the sum of all ranks' histograms.
  [[nodiscard]] std::vector<Culprit> culprits(int rank, const std::vector<double>& histogram,
                                              bool is_overflow) const;

 private:
  void update_baseline();

  std::vector<MicroBatchSize> sizes_;
  std::deque<MicroBatchSize> past_;
  std::optional<MicroBatchSize> usual_;  // It is empty until the past is long enough.
  double threshold_ = 0;                 // The least ratio of a culprit.
};

// Returns the worst of all ranks' culprits, the worst first.
std::vector<Culprit> worst_culprits(std::vector<Culprit> culprits);

// The gradient noise scale of McCandlish et al., arXiv 1812.06162, appendix A: the variance of a
// micro-batch's gradient, divided by the square of its mean.
class NoiseScale {
 public:
  // Takes one step's `count` micro-batches on all ranks: the sum of their squared norms, and the
  // squared norm of their sum.
  void add(double count, double sum_of_squares, double square_of_sum);
  // Returns the estimate in micro-batches, or NaN while the mean cannot be told from zero.
  [[nodiscard]] double value() const;

 private:
  // Each step gives an unbiased estimate of both. Only their averages make a steady ratio.
  double variance_ = 0;
  double signal_ = 0;
};

}  // namespace gradclip
