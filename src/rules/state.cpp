#include <algorithm>
#include <cmath>

#include "core/require.hpp"
#include "gradclip/rules.hpp"

namespace gradclip {

void LearningRule::restore(const Learned& learned) {
  const std::vector<double>& state = learned.values;
  require(state.size() == state_.size(), "the rule's state has another size");
  require(std::ranges::all_of(state, [](double x) { return x >= 0 && std::isfinite(x); }),
          "the rule's state holds a negative or non-finite number");
  require(state[0] == std::floor(state[0]) && state[0] <= 0x1p53,
          "the rule's step count is not a whole number up to 2^53");
  state_ = state;
}

}  // namespace gradclip
