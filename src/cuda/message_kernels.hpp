// The small kernels that start a message, merge two, and turn one into a decision.
#pragma once

#include "core/fixed_limits.hpp"
#include "cuda/tiles.hpp"
#include "gradclip/cuda.hpp"

namespace gradclip::cuda {

struct StartMessage {
  static constexpr int kSharedWords = 1;
  std::int64_t header[Header::kWords];
  const float* loss_scale;
  std::int64_t* words;
  std::int64_t size;

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    for_each_index(block, size, [&](std::int64_t i) {
      std::int64_t word = i < Header::kWords ? header[i] : 0;
      if (loss_scale != nullptr && (i == Header::kLossScale || i == Header::kLossScale + 1)) {
        const std::int64_t digest = loss_scale_digest(*loss_scale);
        word = i == Header::kLossScale ? digest : Header::kDigestRange - digest;
      }
      words[i] = word;
    });
  }
};

// Adds, or takes the larger. NaN wins.
template <class T>
struct Merge {
  static constexpr int kSharedWords = 1;
  T* into;
  const T* from;
  std::int64_t size;
  bool sum;

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    for_each_index(block, size, [&](std::int64_t i) {
      const T mine = into[i];
      const T theirs = from[i];
      const bool ordered = mine < theirs || mine >= theirs;
      into[i] = sum || !ordered ? mine + theirs : larger(mine, theirs);
    });
  }
};

struct Finish {
  static constexpr int kSharedWords = PartialNorm::kWords;
  const std::int64_t* total;
  Question question;
  Outcome* outcome;
  float* rounded;

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    // Fetched by many threads at once: the one that decides would wait for each word in turn.
    block.each([&](int thread) {
      if (thread < PartialNorm::kWords) block.shared[thread] = total[thread];
    });
    block.each([&](int thread) {
      if (thread != 0) return;
      const Verdict verdict = decide(block.shared, question);
      *outcome = {verdict.norm, verdict.factor, verdict.nonfinite || verdict.refused ? 1.0 : 0.0};
      *rounded = verdict.rounded;
    });
  }
};

// One block. The values are those that core/fixed_limits.hpp defines.
struct Decide {
  // Shared memory holds the message, then the total's partial norm, then the results so far.
  static constexpr int kTotal = message_words(FixedLimits::kMostGroups);
  static constexpr int kFactors = kTotal + PartialNorm::kWords;
  static constexpr int kSkips = kFactors + FixedLimits::kMostGroups;
  static constexpr int kSharedWords = kSkips + FixedLimits::kMostGroups;
  static constexpr int kOverflow = 1;
  static constexpr int kRejected = 2;
  const std::int64_t* message;
  std::int64_t size;
  FixedLimits limits;
  double known_loss_scale;
  const float* device_loss_scale;
  DecisionPointers out;

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    std::int64_t* shared = block.shared;
    const double loss_scale = device_loss_scale != nullptr ? *device_loss_scale : known_loss_scale;
    for_each_index(block, size, [&](std::int64_t i) { shared[i] = message[i]; });
    for_each_index(block, PartialNorm::kWords, [&](std::int64_t word) {
      shared[kTotal + word] = total_word(shared, limits, static_cast<int>(word));
    });
    // One thread for each group, and one in the next warp for the total.
    block.each([&](int thread) {
      if (thread == FixedLimits::kMostGroups) write_norm(shared, loss_scale);
      if (thread >= limits.count) return;
      const std::int64_t* words = shared + Header::kWords + thread * PartialNorm::kWords;
      const GroupOutcome outcome =
          decide_group(shared, words, limits, limits.groups[thread], 1, loss_scale);
      shared[kFactors + thread] = bits_as<std::int64_t>(outcome.factor);
      shared[kSkips + thread] = (outcome.skip ? kOverflow : 0) | (outcome.rejected ? kRejected : 0);
    });
    for_each_index(block, limits.count,
                   [&](std::int64_t group) { write_factor(shared, group, loss_scale); });
  }

  GRADCLIP_SHARED void write_norm(const std::int64_t* shared, double loss_scale) const {
    const Question question{.order = limits.order, .float64 = limits.float64};
    const double scaled = gradclip::decide(shared + kTotal, question).norm;
    const double norm =
        is_refused(shared, limits, loss_scale) ? NAN : unscaled(scaled, limits.order, loss_scale);
    *out.wide_norm = norm;
    if (out.norm != nullptr) *out.norm = norm > FLT_MAX ? INFINITY : static_cast<float>(norm);
  }

  GRADCLIP_SHARED void write_factor(const std::int64_t* shared, std::int64_t group,
                                    double loss_scale) const {
    const bool refused = is_refused(shared, limits, loss_scale);
    std::int64_t reasons = refused ? kOverflow : 0;
    for (int g = 0; g < limits.count; ++g) reasons |= shared[kSkips + g];
    const bool skip = reasons != 0;
    const double clip = skip && limits.skips ? 1 : bits_as<double>(shared[kFactors + group]);
    const double factor = refused ? 1 : clip / loss_scale;
    out.factors[2 * group] = factor;
    out.factors[2 * group + 1] = 1;
    if (group != 0) return;
    *out.divisor = static_cast<float>(1 / factor);
    *out.skip = skip ? 1 : 0;
    if (out.overflow != nullptr) *out.overflow = (reasons & kOverflow) != 0 ? 1 : 0;
  }
};

}  // namespace gradclip::cuda
