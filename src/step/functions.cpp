#include "step/functions.hpp"

#include <cmath>

#include "core/digest.hpp"
#include "reduce/reducer.hpp"

namespace gradclip {
namespace {

// Measures one norm, and works out its clip factor on the host or on the message's device.
NormResult decide_norm(NormReducer& reducer, NormTask& task, Question question, bool shared,
                       bool on_host, Scalar& factor, Scalar& norm) {
  reducer.run({&task, 1});
  NormResult result;
  result.float64 = question.float64;
  if (on_host) {
    reducer.read({&task, 1});
    question.peak = task.peaks.empty() ? 1 : task.peaks[0].value;
    result.verdict = finish(task.partial(0), question);
    factor = {result.verdict.factor};
    norm = {result.verdict.norm};
    return result;
  }
  FixedLimits limits{.order = question.order, .float64 = question.float64};
  limits.schedule = reducer.settings().digest();
  limits.shared = shared;
  limits.groups[0] = {{question.max_norm, question.eps}};
  const Scalar peak = task.peaks.empty() ? Scalar{} : task.peaks[0];
  const DeviceDecision decision = task.message.device->decide(task.message, limits, peak, {});
  factor = {.on_device = decision.factors};
  norm = {.on_device = decision.wide_norm};
  result.on_device = decision.norm;
  return result;
}

}  // namespace

NormResult clip_by_norm(const Plan& plan, const Gradients& gradients, Question question,
                        bool error_if_nonfinite) {
  const bool shared = plan.layout.communicates();
  // Across ranks the norm is always float32, since no rank knows the others' dtypes.
  question.float64 = (question.float64 || gradients.has_float64) && !shared;
  const RankSettings settings{
      Digest().add(question.order).add(plan.layout.names_nothing ? 1 : 0).value(),
      Digest().add(question.max_norm).add(question.eps).value()};
  NormReducer reducer(plan, gradients, settings, {});
  const bool on_host = error_if_nonfinite || reducer.device().is_host();

  Scalar factor;
  Scalar norm;
  NormTask task{.order = question.order, .groups = {0}};
  if (needs_peak(question.order)) {
    NormTask max_abs_pass{.order = std::copysign(kInfinity, question.order), .groups = {0}};
    decide_norm(reducer, max_abs_pass, {.order = max_abs_pass.order, .float64 = true}, shared,
                on_host, factor, norm);
    task.peaks = {norm};
  }
  NormResult result = decide_norm(reducer, task, question, shared, on_host, factor, norm);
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
