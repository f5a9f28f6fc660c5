// Ranks compare their settings in the header of the norm's message, so that the comparison needs no
// collective of its own.
#pragma once

#include <stdexcept>

#include "gradclip/message.hpp"

namespace gradclip {

// The error for a call that another rank has refused, or in which the ranks disagree.
struct RanksError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

struct RankSettings {
  std::int64_t schedule = 0;  // A digest of everything that determines the collectives.
  std::int64_t rule = 0;      // A digest of the rules' names and limits.
  std::int64_t steps = 0;     // The step count if a rule may learn, and otherwise 0.
  bool changed = false;       // See Header::kChanged.
  bool ended = false;         // See Header::kEnded.
  std::int64_t sizes = 0;     // See Header::kSizes.

  // Returns the digest for Header::kSchedule. It covers `schedule`, `rule` and `steps`, so that a
  // device needs only one comparison.
  [[nodiscard]] std::int64_t digest() const;
};

Header header_of(const RankSettings& settings, double loss_scale);

// Returns whether any rank has sent a different digest in this pair of words.
bool differ(const std::int64_t* pair, std::int64_t digest);

// Throws if the combined header shows a refusal or a disagreement, or if the loss scale is invalid.
void check_header(const std::int64_t* combined, const RankSettings& settings, double loss_scale);

}  // namespace gradclip
