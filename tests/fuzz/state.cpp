// Fuzzes loading. A rule must either refuse a state and stay unchanged, or run on from it with
// states that load again.
#include <fuzzer/FuzzedDataProvider.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <stdexcept>

#include "gradclip/rules.hpp"

namespace {

double any_double(FuzzedDataProvider& input) {
  if (input.ConsumeBool()) return input.ConsumeIntegral<std::uint8_t>();
  if (input.ConsumeBool()) return 0x1p53 - input.ConsumeIntegral<std::uint8_t>();
  return std::bit_cast<double>(input.ConsumeIntegral<std::uint64_t>());
}

template <class Rule>
void fuzz(Rule rule, FuzzedDataProvider& input) {
  const std::vector<std::string> names{"a", "b"};
  const gradclip::Learned before = rule.learned();
  gradclip::Learned state{std::vector<double>(input.ConsumeIntegralInRange(0, 5))};
  for (double& value : state.values) value = any_double(input);
  if (before.averages) state.averages = {{{"a", any_double(input)}, {"b", any_double(input)}}};
  for (const char* key : {"highest", "ordinary", "spike_share", "skipped_0", "a"}) {
    if (input.ConsumeBool()) state.extras[key] = any_double(input);
  }
  try {
    rule.restore(state);
  } catch (const std::invalid_argument&) {
    const gradclip::Learned after = rule.learned();
    if (after.values != before.values || after.averages != before.averages) std::abort();
  }
  for (int i = 0; i < 10; ++i) {
    const std::vector<double> norms{std::fabs(any_double(input)), 0.0};
    const gradclip::Action action = rule.decide({norms[0], names, norms});
    if (!(action.limit >= 0)) std::abort();
    for (const double factor : action.factors) {
      if (!(factor >= 0)) std::abort();
    }
    Rule(rule).restore(rule.learned());
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  fuzz(gradclip::ZClip({.warmup_steps = 2}), input);
  fuzz(gradclip::SkipSpikes(2), input);
  fuzz(gradclip::AutoClip(10, 3), input);
  fuzz(gradclip::AdaGC(0, {.warmup_steps = 1}), input);
  return 0;
}
