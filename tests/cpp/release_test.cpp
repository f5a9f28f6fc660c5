// The names that the user docs and the examples of commit 8905399 show, used as they are shown.
#include <gtest/gtest.h>

#include <gradclip/cuda.hpp>
#include <gradclip/gradclip.hpp>

namespace {

using namespace gradclip;

TEST(Release, Functions) {
  std::vector<float> gradient = {3, 4};
  int calls = 0;
  NormOptions options;
  options.all_reduce = [&](std::span<std::int64_t> /*words*/, Reduce operation) {
    calls += operation == Reduce::sum ? 1 : 0;
  };
  EXPECT_EQ(total_norm({view(gradient)}, options).norm, 5);
  EXPECT_EQ(calls, 1);
  const Verdict verdict = clip_norm({View{gradient.data(), 2, DType::float32}}, 1.0);
  EXPECT_EQ(verdict.norm, 5);
  clip_value({view(gradient)}, 0.5);
  EXPECT_EQ(gradient, (std::vector<float>{0.5, 0.5}));
  EXPECT_THROW(clip_norm({view(gradient)}, -1), std::invalid_argument);
  EXPECT_EQ(finish(PartialNorm{}).norm, 0);
}

TEST(Release, Clipper) {
  const auto all_reduce = [](std::span<std::int64_t> /*words*/, Reduce /*operation*/) {};
  const ZClip::Settings settings{.warmup_steps = 3, .max_norm = kInfinity};
  Clipper clipper({std::make_shared<ZClip>(settings)},
                  {.all_reduce = all_reduce, .rank = 0, .ranks = 1, .queue = std::nullopt});
  std::vector<float> gradient = {3, 4};
  const Report report = clipper.clip({{"units", view(gradient)}});
  const StepStats& stats = report.stats();
  EXPECT_TRUE(stats.norm == 5 && !stats.skipped() && !stats.clipped());
  const Parameter copy{.name = "units", .gradient = view(gradient), .replicated = true};
  EXPECT_EQ(clipper.prepare({copy}).hand_off(), 1);
}

// These need a GPU, so the test is that the calls compile.
static_assert(requires(std::span<const View> views, std::int64_t* words, cuda::Outcome* outcome,
                       float* norm) {
  words + PartialNorm::kWords + cuda::kSlotWords;
  cuda::self_test({0, nullptr}, words);
  cuda::measure({0}, views, 2, words, words);
  cuda::finish({0}, words, {.max_norm = 1}, outcome, norm);
  cuda::scale({0}, views, &outcome->factor);
});

}  // namespace
