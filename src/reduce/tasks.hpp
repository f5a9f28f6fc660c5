// The measurements that the engine can ask NormReducer for. Results lie on the reducer's device
// until they are read.
#pragma once

#include <vector>

#include "reduce/buffers.hpp"
#include "reduce/writes.hpp"

namespace gradclip {

// Norms of one order, which share one message.
struct NormTask {
  double order = 2;
  std::vector<int> groups{};
  bool together = false;           // All groups go into one norm. Otherwise each has its own.
  bool last_is_exempt = false;     // The last group is only checked for NaN, inf and overflow.
  std::vector<Scalar> peaks{};     // Each norm's largest magnitude, if the order needs it.
  bool with_tensor_sums = false;   // Each tensor's own sum is kept too; see Plan::places.
  bool joins_tensor_sums = false;  // Those sums are added up over the ranks that share each tensor.
  bool tensor_sums_only = false;   // Only those sums are wanted, so the message stays on this rank.
  bool exact = false;

  Buffer message{};
  Buffer tensor_sums{};

  [[nodiscard]] int norms() const { return together ? 1 : static_cast<int>(groups.size()); }
  [[nodiscard]] int counted_norms() const { return norms() - (last_is_exempt ? 1 : 0); }

  // These methods need the message to be on the host.
  [[nodiscard]] const std::int64_t* header() const { return message.data<std::int64_t>(); }
  [[nodiscard]] PartialNorm partial(int norm) const {
    PartialNorm result;
    std::copy_n(header() + message_words(norm), PartialNorm::kWords, result.words.begin());
    return result;
  }
  [[nodiscard]] PartialNorm total() const {
    PartialNorm result = partial(0);
    for (int norm = 1; norm < counted_norms(); ++norm) {
      result.merge(partial(norm), reduction(order));
    }
    return result;
  }
  [[nodiscard]] Question question(int norm, bool float64) const {
    return {.order = order, .peak = peaks.empty() ? 1 : peaks[norm].value, .float64 = float64};
  }
};

// Each row's sum of squares in one group, of the weights and of the gradients.
struct RowTask {
  int group;
  GroupRows rows;
  Buffer sums{};  // The weights' sums, followed by the gradients' sums.
};

}  // namespace gradclip
