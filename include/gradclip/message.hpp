// What ranks exchange in one round: a header, then one PartialNorm for each norm being taken.
#pragma once

#include <array>
#include <cstdint>

#include "gradclip/partial_norm.hpp"

namespace gradclip {

// Positions in the header. It is combined word by word, with SUM or with MAX.
struct Header {
  enum Word : int {
    // These words are flags. A flag is set if its word is above zero.
    kRefused,  // A rank refused its gradients or its arguments.
    kChanged,  // A rank's gradients have changed since they were clipped in this step.
    kFloat16,  // A rank has float16 gradients, which overflow early.
    kEnded,    // A rank can tell that the step which was open is over.
    // These words are settings. Each takes two words: a digest d below kDigestRange, and
    // kDigestRange - d.
    // Everything that determines which collectives follow. It also covers kRule and kSteps.
    kSchedule = 4,
    kLossScale = 6,  // The scale that the gradients carry.
    kRule = 8,       // The rules' names and limits.
    kSteps = 10,     // The step count, if a rule may learn.
    // The sizes of the arrays that ranks with the same parameters reduce next. Pipeline stages may
    // differ in these sizes.
    kSizes = 12,
    kWords = 14,
  };
  static constexpr std::int64_t kDigestRange = std::int64_t{1} << 40;

  std::array<std::int64_t, kWords> words{};
};

// Returns the number of words in a message that has `norms` partial norms. That is also the offset
// of the partial norm with index `norms`.
constexpr std::int64_t message_words(std::int64_t norms) {
  return Header::kWords + norms * PartialNorm::kWords;
}

}  // namespace gradclip
