#include "gradclip/partial_norm.hpp"

#include "core/decide.hpp"
#include "core/ieee_mode.hpp"

namespace gradclip {
namespace {

// This function is not inlined, so that no arithmetic moves outside the caller's IeeeMode.
[[gnu::noinline]] void decide_into(const PartialNorm& total, const Question& question,
                                   Verdict& verdict) {
  verdict = decide(total.words.data(), question);
}

}  // namespace

void PartialNorm::merge(const PartialNorm& other, Reduce operation) {
  for (int i = 0; i < kWords; ++i) {
    words[i] =
        operation == Reduce::sum ? words[i] + other.words[i] : larger(words[i], other.words[i]);
  }
}

Verdict finish(const PartialNorm& total, const Question& question) {
  const IeeeMode mode;
  Verdict verdict;
  decide_into(total, question, verdict);
  return verdict;
}

double clip_factor(double norm, double max_norm, double eps) {
  return factor_for({norm, 0}, max_norm, eps);
}

}  // namespace gradclip
