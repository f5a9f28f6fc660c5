// Fuzzes loading: a state is refused and changes nothing, or the rule runs on and can be saved
// again.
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

// `step` returns a limit or a factor.
template <class Rule, class Step>
void fuzz(Rule rule, FuzzedDataProvider& input, Step step) {
  const std::vector<double> before = rule.state();
  std::vector<double> state(input.ConsumeIntegralInRange(0, 4));
  for (double& value : state) value = any_double(input);
  try {
    rule.load(state);
  } catch (const std::invalid_argument&) {
    if (rule.state() != before) std::abort();
  }
  for (int i = 0; i < 4; ++i) {
    if (!(step(rule, std::fabs(any_double(input))) >= 0)) std::abort();
    Rule(rule).load(rule.state());
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  const auto limit = [](auto& rule, double norm) { return rule.limit(norm); };
  fuzz(gradclip::ZClip({.warmup_steps = 2}), input, limit);
  fuzz(gradclip::AutoClip(10, 3), input, limit);
  fuzz(gradclip::AdaGC(2, {.warmup_steps = 1}), input, [](auto& rule, double norm) {
    return rule.factors(std::vector{norm, 0.0}, norm)[0];
  });
  return 0;
}
