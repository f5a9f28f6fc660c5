#include "reduce/header.hpp"

#include <string>

#include "core/digest.hpp"
#include "core/fixed_limits.hpp"
#include "reduce/fixed_outcome.hpp"

namespace gradclip {
namespace {

std::int64_t steps_digest(const RankSettings& settings) {
  return Digest().add(static_cast<double>(settings.steps)).value();
}

}  // namespace

std::int64_t RankSettings::digest() const {
  Digest all;
  for (const std::int64_t part : {schedule, rule, steps}) all.add(static_cast<double>(part));
  return all.value();
}

// A call that does not communicate leaves its header's settings empty.
bool differ(const std::int64_t* pair, std::int64_t digest) {
  return (pair[0] != 0 || pair[1] != 0) && !all_sent(pair, digest);
}

Header header_of(const RankSettings& settings, double loss_scale) {
  Header header;
  put_digest(&header.words[Header::kSchedule], settings.digest());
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
  if (differ(combined + Header::kRule, settings.rule)) {
    throw RanksError(
        "ranks differ in their limit or rule, in the norm's order (norm_type), in their kind of "
        "call, or in which gradients are Partial; so none were clipped. Make the same call on "
        "every rank");
  }
  if (differ(combined + Header::kSteps, steps_digest(settings))) {
    throw RanksError(
        "ranks differ in their Clipper's step count, and so in what its rules have learned; none "
        "were clipped. Load the saved state on every rank");
  }
  if (differ(combined + Header::kSchedule, settings.digest())) {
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

}  // namespace gradclip
