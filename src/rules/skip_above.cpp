#include "core/require.hpp"
#include "gradclip/rules.hpp"

namespace gradclip {

SkipAbove::SkipAbove(double max_norm, double order) : max_norm_(max_norm), order_(order) {
  require(max_norm > 0, "SkipAbove: max_norm must be positive, or every step would be skipped");
}

Action SkipAbove::decide(const Measurements& measured) {
  return {.skip = measured.norm > max_norm_};
}

std::optional<Forecast> SkipAbove::forecast() const { return Forecast{.skip_above = max_norm_}; }

std::vector<Setting> SkipAbove::settings() const { return {{"max_norm", max_norm_}}; }

}  // namespace gradclip
