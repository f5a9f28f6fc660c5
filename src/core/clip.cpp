// The whole flow for C++ callers: check, measure, combine, decide, apply.
#include <algorithm>
#include <cmath>
#include <exception>

#include "core/require.hpp"
#include "gradclip/gradclip.hpp"

namespace gradclip {
namespace {

Verdict run(std::span<const View> views, double max_norm, const NormOptions& options) {
  require(max_norm >= 0, "max_norm must be zero or more, and not NaN");
  require(options.eps >= 0 && options.eps < kInfinity, "eps must be finite, and zero or more");
  require(!std::isnan(options.order), "the norm's order is NaN");
  std::vector<View> writable;
  std::exception_ptr refusal;
  try {
    validate(views);
    if (max_norm < kInfinity) writable = for_writing(views);
  } catch (const std::invalid_argument&) {
    refusal = std::current_exception();
  }

  const auto round = [&](const Question& question, bool exact) {
    PartialNorm total;
    if (refusal) {
      total.words[PartialNorm::kRefused] = 1;
    } else {
      total = measure(views, {.order = question.order, .exact = exact, .peak = question.peak});
    }
    if (options.all_reduce) options.all_reduce(total.words, reduction(question.order));
    if (refusal) std::rethrow_exception(refusal);
    const Verdict verdict = finish(total, question);
    require(!verdict.refused, "another rank refused its gradients; see that rank's error");
    return verdict;
  };

  Question question{.order = options.order, .max_norm = max_norm, .eps = options.eps};
  question.float64 = !options.all_reduce && std::ranges::any_of(views, [](const View& view) {
    return view.dtype == DType::float64;
  });
  if (needs_peak(options.order)) {
    const Question first{.order = std::copysign(kInfinity, options.order), .float64 = true};
    question.peak = round(first, false).norm;
  }
  Verdict verdict = round(question, false);
  if (verdict.unsettled) verdict = round(question, true);
  scale(writable, verdict.factor);
  return verdict;
}

}  // namespace

Verdict total_norm(const std::vector<View>& views, const NormOptions& options) {
  return run(views, kInfinity, options);
}

Verdict clip_norm(const std::vector<View>& views, double max_norm, const NormOptions& options) {
  return run(views, max_norm, options);
}

void clip_value(const std::vector<View>& views, double limit) {
  require(limit >= 0, "the limit must be zero or more, and not NaN");
  validate(views);
  require(std::ranges::none_of(views, &View::complex),
          "complex gradients have no order, so they cannot be clipped by value");
  clamp(for_writing(views), limit);
}

}  // namespace gradclip
