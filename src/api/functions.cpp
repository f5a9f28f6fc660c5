// The functions of gradclip.hpp.
#include "step/functions.hpp"

#include <cmath>

#include "api/views.hpp"
#include "gradclip/gradclip.hpp"
#include "reduce/buffers.hpp"

namespace gradclip {
namespace {

// The all-reduce of `NormOptions` gets one PartialNorm and no header. So a rank's refusal is copied
// from the header into the PartialNorm, and back afterwards.
class PartialNormReduce : public Communicator {
 public:
  explicit PartialNormReduce(const AllReduce& function) : function_(function) {}

  void all_reduce(const Buffer& buffer, Reduce operation) override {
    const std::span<std::int64_t> message = elements<std::int64_t>(buffer);
    const std::span<std::int64_t> words = message.subspan(Header::kWords);
    words[PartialNorm::kRefused] = message[Header::kRefused];
    function_(words, operation);
    message[Header::kRefused] = words[PartialNorm::kRefused];
  }

 private:
  const AllReduce& function_;
};

Plan plan_for(const std::vector<View>& views, const AllReduce& all_reduce) {
  Layout layout;
  layout.roles.emplace_back();
  if (all_reduce) layout.stages.push_back({{{}, std::make_shared<PartialNormReduce>(all_reduce)}});
  return {std::move(layout), std::vector<ParameterInfo>(views.size()), /*group_count=*/1,
          /*joins_named_shards=*/false};
}

}  // namespace

Verdict total_norm(const std::vector<View>& views, const NormOptions& options) {
  return clip_norm(views, kInfinity, options);
}

Verdict clip_norm(const std::vector<View>& views, double max_norm, const NormOptions& options) {
  Gradients gradients = Memory{}.gradients(views, /*writable=*/max_norm < kInfinity);
  Question question;
  try {
    const Norm checked(max_norm, options.order, options.eps);  // It throws for bad settings.
    question = {options.order, max_norm, options.eps};
  } catch (const std::invalid_argument&) {
    gradients.refuse();
    if (!std::isnan(options.order)) question.order = options.order;
  }
  return clip_by_norm(plan_for(views, options.all_reduce), gradients, question,
                      /*error_if_nonfinite=*/false)
      .verdict;
}

void clip_value(const std::vector<View>& views, double limit) {
  const Value checked(limit);  // It throws for a bad limit.
  clamp_all(plan_for(views, {}), Memory{}.gradients(views, /*writable=*/true), limit);
}

}  // namespace gradclip
