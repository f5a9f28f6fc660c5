// How ranks compare their settings, inside the message that they send anyway.
#pragma once

#include <stdexcept>

#include "gradclip/message.hpp"

namespace gradclip {

// The cause lies with another rank, or between ranks.
struct RanksError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

struct RankSettings {
  std::int64_t schedule = 0;  // Digests.
  std::int64_t rule = 0;
  std::int64_t steps = 0;  // 0 unless a rule may learn from them.
  bool changed = false;
  bool ended = false;
  std::int64_t sizes = 0;  // A digest.

  // What Header::kSchedule carries: a device that compares it refuses all three differences.
  [[nodiscard]] std::int64_t digest() const;
};

Header header_of(const RankSettings& settings, double loss_scale);

// Whether some rank has sent another digest in this pair of words.
bool differ(const std::int64_t* pair, std::int64_t digest);

// Throws if, by the combined header, no rank may go on.
void check_header(const std::int64_t* combined, const RankSettings& settings, double loss_scale);

}  // namespace gradclip
