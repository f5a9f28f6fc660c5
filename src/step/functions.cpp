#include "step/functions.hpp"

#include <cmath>

#include "core/digest.hpp"
#include "reduce/reducer.hpp"

namespace gradclip {
namespace {

// The values are on the host if it has decided, and otherwise on the device.
struct DecidedNorm {
  NormResult result;
  Scalar factor;
  Scalar norm;
};

// Measures and reduces one norm, and computes its clip factor on the host.
DecidedNorm decide_norm_on_host(NormReducer& reducer, NormTask& task, Question question) {
  reducer.run({&task, 1});
  reducer.read({&task, 1});
  question.peak = task.peaks.empty() ? 1 : task.peaks[0].value;
  DecidedNorm decided;
  decided.result.verdict = finish(task.partial(0), question);
  decided.factor.value = decided.result.verdict.factor;
  decided.norm.value = decided.result.verdict.norm;
  return decided;
}

// Does the same on the device that holds the message, without waiting for it.
DecidedNorm decide_norm_on_device(NormReducer& reducer, NormTask& task, const Question& question,
                                  bool is_shared) {
  reducer.run({&task, 1});
  FixedLimits limits{.order = question.order, .float64 = question.float64};
  limits.schedule = reducer.settings().digest();
  limits.shared = is_shared;
  limits.groups[0] = {{question.max_norm, question.eps}};
  Scalar peak;
  if (!task.peaks.empty()) peak = task.peaks[0];
  const DeviceDecision decision = task.message.device->decide(task.message, limits, peak, {});
  DecidedNorm decided;
  decided.result.on_device = decision.norm;
  decided.factor.on_device = decision.factors;
  decided.norm.on_device = decision.wide_norm;
  return decided;
}

}  // namespace

NormResult clip_by_norm(const Plan& plan, const Gradients& gradients, Question question,
                        bool error_if_nonfinite) {
  const bool shared = plan.layout.communicates();
  // Across ranks the norm is always float32, since no rank knows the others' dtypes.
  question.float64 = (question.float64 || gradients.has_float64) && !shared;
  const RankSettings settings{
      Digest().add(question.order).add(plan.layout.has_empty_mapping ? 1 : 0).value(),
      Digest().add(question.max_norm).add(question.eps).value()};
  NormReducer reducer(plan, gradients, settings, {});
  const bool on_host = error_if_nonfinite || reducer.device().is_host();
  const auto decide_norm = [&](NormTask& task, const Question& asked) {
    if (on_host) return decide_norm_on_host(reducer, task, asked);
    return decide_norm_on_device(reducer, task, asked, shared);
  };

  NormTask task{.order = question.order, .groups = {0}};
  if (needs_peak(question.order)) {
    NormTask max_abs_pass{.order = std::copysign(kInfinity, question.order), .groups = {0}};
    task.peaks = {decide_norm(max_abs_pass, {.order = max_abs_pass.order, .float64 = true}).norm};
  }
  const DecidedNorm decided = decide_norm(task, question);
  const Scalar& factor = decided.factor;
  NormResult result = decided.result;
  result.float64 = question.float64;
  if (on_host) {
    reducer.check(task);
    const double reported = question.float64 ? result.verdict.norm : result.verdict.rounded;
    if (error_if_nonfinite && !std::isfinite(reported)) return result;
  }
  result.written = question.max_norm < kInfinity && (factor.on_device || factor.value != 1);
  if (result.written) scale_all(plan, gradients, factor);
  return result;
}

bool agree_on_partials(const Plan& plan, std::int64_t count) {
  const Gradients none;
  NormTask task{.groups = std::vector<int>(plan.groups.size())};
  return NormReducer(plan, none, {.rule = count}, {}).shards_agree(task);
}

void scale_all(const Plan& plan, const Gradients& gradients, const Scalar& factor) {
  if (gradients.deferred_error) std::rethrow_exception(gradients.deferred_error);
  if (!factor.on_device && factor.value == 1) return;
  for (const auto& executor : gradients.writes) scale_on(*executor, plan.groups[0].tensors, factor);
}

void clamp_all(const Plan& plan, const Gradients& gradients, double limit) {
  if (gradients.deferred_error) std::rethrow_exception(gradients.deferred_error);
  gradients.check_clampable();
  if (limit == kInfinity) return;
  if (gradients.before_clamp) gradients.before_clamp();
  for (const auto& executor : gradients.writes) executor->clamp(plan.groups[0].tensors, limit);
}

}  // namespace gradclip
