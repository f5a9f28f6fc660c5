// The rules on cases worked by hand. tests/python/test_rules.py follows their papers over long
// runs.
#include <gtest/gtest.h>

#include "buffer.hpp"

namespace gradclip::test {
namespace {

using Doubles = std::vector<double>;

TEST(ZClip, HoldsASpikeNearTheMean) {
  ZClip rule({.warmup_steps = 2, .max_norm = kInfinity, .eps = 0});
  EXPECT_EQ(rule.limit(1), kInfinity);
  EXPECT_EQ(rule.limit(3), kInfinity);
  EXPECT_DOUBLE_EQ(rule.limit(12), 2 + 2.5 * 2.5 / 10);  // Mean 2, deviation 1, z = 10.
}

TEST(AutoClip, InterpolatesOverABoundedHistory) {
  AutoClip rule(50, 2);
  EXPECT_EQ(rule.limit(100), 100);
  EXPECT_EQ(rule.limit(2), 51);
  EXPECT_EQ(rule.limit(4), 3);
}

TEST(AdaGC, ATensorWithNoGradientYetIsNotFrozen) {
  AdaGC rule(2, {.warmup_steps = 1});
  EXPECT_EQ(rule.factors(Doubles{0.5, 0}, 0.5), (Doubles{1, 1}));
  EXPECT_EQ(rule.factors(Doubles{0.6, 0.1}, 0.7), (Doubles{1.05 * 0.5 / 0.6, 1}));
}

TEST(AGC, ScalesRowsToAShareOfTheirWeights) {
  Doubles factors(3);
  AGC(0.1).factors(Doubles{25, 25, 0}, Doubles{100, 0.01, 1}, factors);
  EXPECT_EQ(factors, (Doubles{0.05, 1, 0.1 * 1e-3}));
}

TEST(Rules, UselessNormsAndBadStateChangeNothing) {
  ZClip zclip;
  AutoClip autoclip;
  for (const double norm : {0.0, kInfinity, std::nan("")}) {
    zclip.limit(norm);
    autoclip.limit(norm);
  }
  for (const Doubles& state : {Doubles{1, 1}, {1, -1, 1}, {0.5, 1, 1}, {1, kInfinity, 1}}) {
    EXPECT_THROW(zclip.load(state), std::invalid_argument);
  }
  EXPECT_EQ(zclip.state(), ZClip().state());
  EXPECT_EQ(autoclip.state(), AutoClip().state());
  EXPECT_THROW(ZClip({.alpha = 1}), std::invalid_argument);
  EXPECT_THROW(AutoClip(101), std::invalid_argument);
  EXPECT_THROW(AGC(0), std::invalid_argument);
}

}  // namespace
}  // namespace gradclip::test
