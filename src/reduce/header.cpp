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

// A call that does not communicate leaves the header's settings at zero, which is no difference.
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
    throw std::invalid_argument("The gradients cannot be unscaled, because the loss scale is " +
                                std::to_string(loss_scale) +
                                ". The scale must be positive and finite. It falls to 0 when every "
                                "step overflows, which happens once the loss itself is NaN.");
  }
  if (combined[Header::kRefused] > 0) {
    throw RanksError(
        "Nothing was clipped, because another rank refused its gradients or arguments. See that "
        "rank's error.");
  }
  if (differ(combined + Header::kRule, settings.rule)) {
    throw RanksError(
        "Nothing was clipped, because the ranks differ in their limit or rule, in the norm's order "
        "(norm_type), in their kind of call, or in which gradients are Partial. Make the same call "
        "on every rank.");
  }
  if (differ(combined + Header::kSteps, steps_digest(settings))) {
    throw RanksError(
        "Nothing was clipped, because the ranks differ in their Clipper's step count, and so in "
        "what its rules have learned. Load the saved state on every rank.");
  }
  if (differ(combined + Header::kSchedule, settings.digest())) {
    throw RanksError(
        "Nothing was clipped, because the ranks differ in the norm's order (norm_type), in their "
        "kind of rule or call, in per_parameter= or layers=, in the sharded parameters that they "
        "list, or in whether their sharded_over= mapping is empty. Make the same call on every "
        "rank.");
  }
  if (differ(combined + Header::kLossScale, loss_scale_digest(to_float32(loss_scale)))) {
    throw RanksError(
        "Nothing was clipped, because the ranks differ in their loss scale, or in whether they "
        "have unscaled their gradients. Give all ranks the same scaler state, and unscale on all "
        "ranks or on none.");
  }
}

}  // namespace gradclip
