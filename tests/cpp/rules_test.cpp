// Tests the rules on cases worked by hand. tests/python/clipper/test_rules.py compares them with
// their papers over long runs.
#include <gtest/gtest.h>

#include "buffer.hpp"

namespace gradclip::test {
namespace {

using Doubles = std::vector<double>;

TEST(ZClip, HoldsASpikeNearTheMean) {
  ZClip rule({.warmup_steps = 2, .max_norm = kInfinity, .eps = 0});
  EXPECT_EQ(rule.decide({1}).limit, kInfinity);
  EXPECT_EQ(rule.decide({3}).limit, kInfinity);
  EXPECT_DOUBLE_EQ(rule.decide({12}).limit, 2 + 2.5 * 2.5 / 10);  // Mean 2, deviation 1, z = 10.
}

TEST(AutoClip, InterpolatesOverABoundedHistory) {
  AutoClip rule(50, 2);
  EXPECT_EQ(rule.decide({100}).limit, 100);
  EXPECT_EQ(rule.decide({2}).limit, 51);
  EXPECT_EQ(rule.decide({4}).limit, 3);
}

TEST(AdaGC, ATensorWithNoGradientYetIsNotFrozen) {
  AdaGC rule(0, {.warmup_steps = 1});
  const std::vector<std::string> names{"early", "late"};
  EXPECT_EQ(rule.decide({0.5, names, Doubles{0.5, 0}}).factors, (Doubles{1, 1}));
  EXPECT_EQ(rule.decide({0.7, names, Doubles{0.6, 0.1}}).factors, (Doubles{1.05 * 0.5 / 0.6, 1}));
}

TEST(AGC, ScalesRowsToAShareOfTheirWeights) {
  const Doubles gradients{10, 0.1, 1};
  const Doubles weights{5, 5, 0};
  EXPECT_EQ(AGC(0.1).decide({.row_norms = gradients, .weight_row_norms = weights}).factors,
            (Doubles{0.05, 1, 0.1 * 1e-3}));
}

TEST(Rules, AreMadeByNameWithSettingsByName) {
  const auto rule = make_rule("Norm", {{"eps", 0}, {"max_norm", 3}, {"norm_type", 1}});
  EXPECT_EQ(rule->decide({5}).limit, 3);
  EXPECT_EQ(rule->needs().order, 1);
  EXPECT_THROW(make_rule("Norm", {{"max_norm", 3}}), std::invalid_argument);
  EXPECT_THROW(make_rule("Unknown", {}), std::invalid_argument);
  EXPECT_THROW(make_rule("SkipSpikes", {{"window", 2.5}, {"sigmas", 6}, {"norm_type", 2}}),
               std::invalid_argument);
}

TEST(Rules, UselessNormsAndBadStateChangeNothing) {
  ZClip zclip;
  AutoClip autoclip;
  for (const double norm : {0.0, kInfinity, std::nan("")}) {
    zclip.decide({norm});
    autoclip.decide({norm});
  }
  for (const Doubles& state : {Doubles{1, 1}, {1, -1, 1}, {0.5, 1, 1}, {1, kInfinity, 1}}) {
    EXPECT_THROW(zclip.restore({state}), std::invalid_argument);
  }
  EXPECT_EQ(zclip.learned().values, ZClip().learned().values);
  EXPECT_EQ(autoclip.learned().values, AutoClip().learned().values);
  EXPECT_THROW(ZClip({.alpha = 1}), std::invalid_argument);
  EXPECT_THROW(AutoClip(101), std::invalid_argument);
  EXPECT_THROW(AGC(0), std::invalid_argument);
}

}  // namespace
}  // namespace gradclip::test
