// The norm's bits: under splits, threads, ranks, ties and extremes.
#include <gtest/gtest.h>
#include <omp.h>

#include "buffer.hpp"

namespace gradclip::test {
namespace {

TEST(Norm, ClipsAVector) {
  std::vector<float> gradient{3, 4};
  EXPECT_EQ(clip_norm({view(gradient)}, 1).rounded, 5);
  EXPECT_NEAR(gradient[0], 0.6, 1e-6);
  EXPECT_NEAR(gradient[1], 0.8, 1e-6);
}

TEST(Norm, MixedModelsMatchTheReferenceOnAnyNumberOfThreads) {
  std::mt19937 random(2);
  const int threads = omp_get_max_threads();
  for (int trial = 0; trial < 12; ++trial) {
    Model model;
    for (int i = 0; i < 6; ++i) {
      const DType dtype = kDTypes[random() % 4];
      const std::size_t length = random() % (trial % 4 == 0 ? 100'000 : 300);
      model.buffers.emplace_back(dtype,
                                 random_values(random, length, dtype == DType::float16 ? 10 : 100));
    }
    for (const double order : kExactOrders) {
      const float expected = reference::norm(model.values(), order);
      for (const int count : {1, 3, threads}) {
        omp_set_num_threads(count);
        ASSERT_EQ(total_norm(model.views(), {.order = order}).rounded, expected);
      }
      const PartialNorm exact = measure(model.views(), {.order = order, .exact = true});
      ASSERT_EQ(finish(exact, {.order = order}).rounded, expected);
    }
  }
}

TEST(Norm, TiesGoToEvenAndTheSmallestElementBreaksThem) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 100; ++trial) {
    const int order = 1 + trial % 2;
    const std::uint64_t odd = ((1 << 24) + random() % (1 << 24)) | 1;
    const auto below = std::ldexp(static_cast<float>(odd - 1), -24);
    const auto above = std::ldexp(static_cast<float>(odd + 1), -24);
    Buffer buffer(DType::float32, tie(order, odd));
    Buffer speck(kDTypes[trial / 2 % 2 * 3], {0x1p-149});
    int rounds = 0;
    const NormOptions options{.order = static_cast<double>(order),
                              .all_reduce = [&](auto, auto) { ++rounds; }};
    EXPECT_EQ(total_norm({buffer.view()}, options).rounded, odd % 4 == 1 ? below : above);
    EXPECT_EQ(total_norm({buffer.view(), speck.view()}, options).rounded, above);
    EXPECT_EQ(rounds, 4);
  }
}

TEST(Norm, AHundredThousandRanksGiveTheSameBits) {
  std::mt19937 random(4);
  Buffer buffer(DType::float32, random_values(random, 200'000, 30));
  const View whole = buffer.view();
  for (const double order : kExactOrders) {
    PartialNorm total;
    for (std::int64_t at = 0; at < whole.size; at += 2) {
      const View shard{static_cast<float*>(whole.data) + at, 2};
      total.merge(measure({&shard, 1}, {.order = order}), reduction(order));
    }
    EXPECT_EQ(finish(total, {.order = order}).rounded, reference::norm(buffer.values(), order));
  }
}

TEST(Norm, HasHeadroomForTwoToThe31Ranks) {
  Buffer buffer(DType::float64, {1 - 0x1p-53});  // Fills its limbs with ones.
  PartialNorm total = measure(std::array{buffer.view()}, {.order = 1});
  for (int doubling = 0; doubling < 31; ++doubling) total.merge(PartialNorm(total), Reduce::sum);
  EXPECT_EQ(finish(total, {.order = 1}).rounded, 0x1p31F);
}

TEST(Norm, BeyondFloat32ItReportsInfinityAndStillClips) {
  for (const auto& [dtype, value] : {std::pair{DType::float32, 3e38}, {DType::float64, 1.7e308}}) {
    Buffer buffer(dtype, {value, value, value, value});
    const Verdict verdict = clip_norm({buffer.view()}, 1);
    EXPECT_EQ(verdict.rounded, INFINITY);
    EXPECT_FALSE(verdict.nonfinite);
    EXPECT_NEAR(buffer.values()[0], 0.5, 1e-6);
  }
}

TEST(Norm, OtherOrdersAndComplex) {
  Buffer buffer(DType::float32, {3e30, -4e30, 0, 12e30});
  EXPECT_NEAR(total_norm({buffer.view()}, {.order = 3}).norm / 1e30, std::cbrt(1819), 1e-5);
  EXPECT_EQ(total_norm({buffer.view()}, {.order = 0}).norm, 3);
  EXPECT_EQ(total_norm({buffer.view()}, {.order = -1}).norm, 0);
  View pairs = buffer.view();
  pairs.complex = true;
  EXPECT_NEAR(total_norm({pairs}, {.order = 1}).norm / 1e30, 17, 1e-5);
  EXPECT_THROW(clip_value({pairs}, 1), std::invalid_argument);
}

TEST(Norm, PartsAndRowsAreEachViewsOwn) {
  Model model{{{DType::float32, std::vector<double>(300'000, 2)}, {DType::bfloat16, {3, 4, 0, 1}}}};
  std::array<double, 2> parts{};
  measure(model.views(), {.parts = parts});
  EXPECT_EQ(parts, (std::array{1.2e6, 26.0}));
  const std::array rows{Rows{0, 3}, Rows{3, 2}};
  std::array<double, 5> sums{};
  scale_rows(model.views(), rows, std::array{1.0, 0.5, 0.0, 1.0, 0.5});
  row_squares(model.views(), rows, sums);
  EXPECT_EQ(sums, (std::array{4e5, 1e5, 0.0, 25.0, 0.25}));
  EXPECT_THROW(row_squares(model.views(), rows, parts), std::invalid_argument);
}

TEST(Norm, ARefusalReachesEveryRankAndNoneWrites) {
  std::vector<float> gradient{3, 4};
  PartialNorm sent;
  const NormOptions refusing{.all_reduce = [&](std::span<std::int64_t> words, Reduce) {
    std::ranges::copy(words, sent.words.begin());
  }};
  EXPECT_THROW(clip_norm({View{nullptr, 2}}, 1, refusing), std::invalid_argument);
  const NormOptions other{.all_reduce = [&](std::span<std::int64_t> words, Reduce) {
    for (std::size_t i = 0; i < words.size(); ++i) words[i] += sent.words[i];
  }};
  EXPECT_THROW(clip_norm({view(gradient)}, 1, other), std::invalid_argument);
  EXPECT_EQ(gradient, (std::vector<float>{3, 4}));
}

}  // namespace
}  // namespace gradclip::test
