// What ranks exchange in one round: a header, then one PartialNorm for each norm being taken.
#pragma once

#include <array>
#include <cstdint>

#include "gradclip/partial_norm.hpp"

namespace gradclip {

// Positions in the header. It is combined word by word, with SUM or with MAX.
struct Header {
  enum Word : int {
    // Flags, set when above zero.
    kRefused,  // A rank refused its gradients or its arguments.
    kChanged,  // A rank's gradients have changed since they were clipped in this step.
    kFloat16,  // A rank has float16 gradients, which overflow early.
    kEnded,    // A rank can tell that the step which was open is over.
    // Settings. Each is two words: a digest d below kDigestRange, and kDigestRange - d.
    kSchedule = 4,   // All that decides which collectives follow, and kRule and kSteps as well.
    kLossScale = 6,  // The scale that the gradients carry.
    kRule = 8,       // The rules' names and limits.
    kSteps = 10,     // The step count, if a rule may learn.
    kSizes = 12,     // Of what ranks that share parameters will send next. Stages may differ in it.
    kWords = 14,
  };
  static constexpr std::int64_t kDigestRange = std::int64_t{1} << 40;

  std::array<std::int64_t, kWords> words{};
};

// The number of words in a message of `norms` partial norms, and so where norm number `norms`
// starts.
constexpr std::int64_t message_words(std::int64_t norms) {
  return Header::kWords + norms * PartialNorm::kWords;
}

}  // namespace gradclip
