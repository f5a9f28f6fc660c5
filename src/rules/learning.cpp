#include "rules/learning.hpp"

#include <cmath>

#include "core/require.hpp"
#include "gradclip/rules.hpp"

namespace gradclip {
namespace {

void check_storable(double value) {
  require(value >= 0 && std::isfinite(value),
          "The rule's state holds a negative or non-finite number.");
}

}  // namespace

double extra_in(const Learned& learned, const std::string& name, double otherwise) {
  const auto found = learned.extras.find(name);
  if (found == learned.extras.end()) return otherwise;
  check_storable(found->second);
  return found->second;
}

void LearningRule::restore(const Learned& learned) {
  const std::vector<double>& state = learned.values;
  require(state.size() == state_.size(), "The rule's state has the wrong number of values.");
  for (const double value : state) check_storable(value);
  require(state[0] == std::floor(state[0]) && state[0] <= 0x1p53,
          "The rule's step count is not a whole number up to 2^53.");
  state_ = state;
}

}  // namespace gradclip
