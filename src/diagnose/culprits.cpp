#include "diagnose/culprits.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/require.hpp"

namespace gradclip {
namespace {

constexpr std::size_t kMostCulprits = 32;

// These three count micro-batches.
constexpr std::size_t kLongestPast = 128;
constexpr std::size_t kShortestPast = 8;
constexpr std::size_t kRecentPast = 32;

// The threshold lies this many standard deviations above the baseline, within these bounds.
constexpr double kThresholdSigmas = 5;
constexpr double kLowestThreshold = 3;
constexpr double kHighestThreshold = 10;
// For normal samples, the median distance between two of them is this many standard deviations.
constexpr double kMedianDistanceInSigmas = 0.954;

// The histogram covers norms from 2^-48 to 2^48. Each bin has a count, and the sums of the norms
// and tokens in it, so its mean is within 5% of each of its norms.
constexpr int kBinsPerOctave = 16;
constexpr int kOctaves = 96;
constexpr std::size_t kBins = std::size_t{kBinsPerOctave} * kOctaves;
constexpr std::size_t kNumbersPerBin = 3;

constexpr double kNoiseDecay = 0.99;
// A sum that is this far below its terms has been unscaled without the Clipper's knowledge.
constexpr double kLeastCoherence = 1e-4;

bool is_comparable(const MicroBatchSize& size) { return size.norm > 0 && std::isfinite(size.norm); }

// Where the loss is a sum, a gradient may grow in proportion to its tokens. Where the loss is a
// mean, fewer tokens average less noise away, so the gradient may grow by the root of their ratio.
double expected_norm(const MicroBatchSize& size, const MicroBatchSize& baseline) {
  const double ratio = size.tokens / baseline.tokens;
  return baseline.norm * std::max(ratio, 1 / std::sqrt(ratio));
}

// Where two kinds of micro-batch take turns, the upper median belongs to the larger kind.
MicroBatchSize recent_median(const std::deque<MicroBatchSize>& past) {
  std::vector recent(past.end() - std::ptrdiff_t(std::min(past.size(), kRecentPast)), past.end());
  const auto median = recent.begin() + std::ssize(recent) / 2;
  std::ranges::nth_element(recent, median, {}, &MicroBatchSize::norm);
  return *median;
}

double count_in(const std::vector<double>& histogram) {
  double count = 0;
  for (std::size_t at = 0; at < histogram.size(); at += kNumbersPerBin) count += histogram[at];
  return count;
}

// For a micro-batch above it, this is the lower median of the others. So half of a step's
// micro-batches may be bad. The histogram must count at least two.
MicroBatchSize median_in(const std::vector<double>& histogram) {
  double below = std::floor((count_in(histogram) - 2) / 2);
  std::size_t at = 0;
  for (; below >= histogram[at]; at += kNumbersPerBin) below -= histogram[at];
  return {histogram[at + 1] / histogram[at], histogram[at + 2] / histogram[at]};
}

}  // namespace

void CulpritJudge::start_step(std::vector<MicroBatchSize> sizes) {
  update_baseline();
  sizes_ = std::move(sizes);
  for (const MicroBatchSize& size : sizes_) {
    if (is_comparable(size)) past_.push_back(size);
    if (past_.size() > kLongestPast) past_.pop_front();
  }
}

void CulpritJudge::update_baseline() {
  threshold_ = kHighestThreshold;
  if (past_.size() < kShortestPast) return;
  usual_ = recent_median(past_);

  // The spread comes from successive differences, which a trend hardly changes.
  std::vector<double> distances;
  for (std::size_t i = 1; i < past_.size(); ++i) {
    distances.push_back(std::fabs(std::log(past_[i].norm / past_[i - 1].norm)));
  }
  const auto distance = distances.begin() + std::ssize(distances) / 2;
  std::ranges::nth_element(distances, distance);
  const double sigma = *distance / kMedianDistanceInSigmas;
  threshold_ = std::clamp(std::exp(kThresholdSigmas * sigma), kLowestThreshold, kHighestThreshold);
}

bool CulpritJudge::has_suspect() const {
  return std::ranges::any_of(sizes_, [this](const MicroBatchSize& size) {
    if (!usual_ || !std::isfinite(size.norm)) return size.norm != 0;
    return size.norm >= threshold_ * expected_norm(size, *usual_);
  });
}

bool CulpritJudge::first_has_risen() const {
  if (!usual_ || sizes_.empty()) return false;
  return sizes_[0].norm >= threshold_ * expected_norm(sizes_[0], *usual_);
}

std::vector<double> CulpritJudge::histogram() const {
  std::vector<double> histogram(kBins * kNumbersPerBin);
  for (const MicroBatchSize& size : sizes_) {
    if (!is_comparable(size)) continue;
    const double bin = (std::log2(size.norm) + kOctaves / 2.0) * kBinsPerOctave;
    const std::size_t at = kNumbersPerBin * std::size_t(std::clamp(bin, 0.0, kBins - 1.0));
    histogram[at] += 1;
    histogram[at + 1] += size.norm;
    histogram[at + 2] += size.tokens;
  }
  return histogram;
}

std::vector<Culprit> CulpritJudge::culprits(int rank, const std::vector<double>& histogram,
                                            bool is_overflow) const {
  require(histogram.size() == kBins * kNumbersPerBin, "The histogram has the wrong length.");
  const double finite_count = count_in(histogram);
  // If every micro-batch overflows, the loss scale is too high, and the data is not at fault.
  if (is_overflow && finite_count == 0) return {};
  std::optional<MicroBatchSize> median;
  if (finite_count > 1) median = median_in(histogram);

  // In the first steps, this step's micro-batches have to stand in for the past. Otherwise a main
  // loss would be blamed for being larger than a second loss.
  std::optional<MicroBatchSize> usual = usual_;
  if (!usual && sizes_.size() > 1 && !past_.empty()) usual = recent_median(past_);

  std::vector<Culprit> found;
  for (int i = 0; i < std::ssize(sizes_); ++i) {
    const MicroBatchSize& size = sizes_[i];
    if (!std::isfinite(size.norm)) {
      found.push_back({rank, i, size.norm, INFINITY});
    } else if (median) {
      double baseline = expected_norm(size, *median);
      if (usual) baseline = std::max(baseline, expected_norm(size, *usual));
      const double ratio = size.norm / baseline;
      if (ratio >= threshold_) found.push_back({rank, i, size.norm, ratio});
    }
  }
  return worst_culprits(std::move(found));
}

std::vector<Culprit> worst_culprits(std::vector<Culprit> culprits) {
  std::ranges::sort(culprits, {}, [](const Culprit& each) {
    return std::tuple(-each.ratio, each.rank, each.micro_batch);
  });
  culprits.resize(std::min(culprits.size(), kMostCulprits));
  return culprits;
}

void NoiseScale::add(double count, double sum_of_squares, double square_of_sum) {
  const bool is_coherent = square_of_sum > kLeastCoherence * sum_of_squares;
  if (count < 2 || !is_coherent || !std::isfinite(square_of_sum)) return;
  variance_ = kNoiseDecay * variance_ + (sum_of_squares - square_of_sum / count) / (count - 1);
  signal_ = kNoiseDecay * signal_ + (square_of_sum - sum_of_squares) / (count * (count - 1));
}

double NoiseScale::value() const { return signal_ > 0 ? std::max(variance_, 0.0) / signal_ : NAN; }

}  // namespace gradclip
