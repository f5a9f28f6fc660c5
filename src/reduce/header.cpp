#include "reduce/header.hpp"

#include "core/digest.hpp"
#include "core/fixed_limits.hpp"
#include "reduce/fixed_outcome.hpp"

namespace gradclip {
namespace {

std::int64_t steps_digest(const RankSettings& settings) {
  return Digest().add(static_cast<double>(settings.steps)).value();
}

}  // namespace

// A call that does not communicate leaves its header's settings empty.
bool differ(const std::int64_t* pair, std::int64_t digest) {
  return (pair[0] != 0 || pair[1] != 0) && !all_sent(pair, digest);
}

Header header_of(const RankSettings& settings, double loss_scale) {
  Header header;
  put_digest(&header.words[Header::kSchedule], settings.schedule);
  put_digest(&header.words[Header::kLossScale], loss_scale_digest(to_float32(loss_scale)));
  put_digest(&header.words[Header::kRule], settings.rule);
  put_digest(&header.words[Header::kSteps], steps_digest(settings));
  put_digest(&header.words[Header::kSizes], settings.sizes);
  return header;
}

void check_header(const std::int64_t* combined, const RankSettings& settings, double loss_scale) {
  if (!(loss_scale > 0 && loss_scale < kInfinity)) {
    throw std::invalid_argument(
        "the loss scale is " + std::to_string(loss_scale) +
        ", so the gradients cannot be unscaled; it must be positive and finite. A scale falls to 0 "
        "when every step overflows, as it does once the loss itself is NaN");
  }
  if (combined[Header::kRefused] > 0) {
    throw RanksError(
        "another rank refused its gradients or arguments, so none were clipped; see that rank's "
        "error");
  }
  if (differ(combined + Header::kSchedule, settings.schedule)) {
    throw RanksError(
        "ranks differ in the norm's order (norm_type), in their kind of rule or call, in "
        "per_parameter= or layers=, in the sharded parameters that they list, or in whether their "
        "sharded_over= mapping is empty; so none were clipped. Make the same call on every rank");
  }
  if (differ(combined + Header::kLossScale, loss_scale_digest(to_float32(loss_scale)))) {
    throw RanksError(
        "ranks differ in their loss scale, or in whether they have unscaled their gradients; so "
        "none were clipped. Give all ranks the same scaler state, and unscale on all or on none");
  }
}

std::string header_warning(const std::int64_t* combined, const RankSettings& settings) {
  if (differ(combined + Header::kRule, settings.rule)) {
    return "ranks differ in their limit or rule, so they clip the same norm by different factors. "
           "Give every rank the same settings";
  }
  if (differ(combined + Header::kSteps, steps_digest(settings))) {
    return "ranks differ in their Clipper's step count, so its rules may clip by different "
           "factors. "
           "Load the saved state on every rank";
  }
  return "";
}

}  // namespace gradclip
