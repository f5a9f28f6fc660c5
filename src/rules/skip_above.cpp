#include "core/require.hpp"
#include "gradclip/rules.hpp"
#include "rules/by_name.hpp"

namespace gradclip {

SkipAbove::SkipAbove(double max_norm, double order) : max_norm_(max_norm), order_(order) {
  require(max_norm > 0, "SkipAbove's max_norm must be positive, or every step would be skipped.");
}

std::shared_ptr<Rule> SkipAbove::make(const SettingsByName& settings) {
  return std::make_shared<SkipAbove>(number_setting(settings, "max_norm"),
                                     number_setting(settings, "norm_type"));
}

Action SkipAbove::decide(const Measurements& measured) {
  return {.skip = measured.norm > max_norm_};
}

std::optional<Forecast> SkipAbove::forecast() const { return Forecast{.skip_above = max_norm_}; }

std::vector<Setting> SkipAbove::settings() const {
  return {{.name = "max_norm", .value = max_norm_}};
}

}  // namespace gradclip
