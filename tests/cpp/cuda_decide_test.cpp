// Starting a message and deciding on it, in one CUDA launch each.
#include <gtest/gtest.h>

#include "gpu_memory.hpp"

namespace gradclip::test {
namespace {

using Numbers = std::vector<double>;

// Each group's factor, then the norm, the divisor and the skip flag.
Numbers decided(const std::vector<Numbers>& groups, FixedLimits limits, float loss_scale = 1,
                const Header& header = {}, float sent_loss_scale = 0) {
  limits.count = static_cast<int>(groups.size());
  const GpuArray<std::int64_t> message(std::vector<std::int64_t>(message_words(limits.count), -1));
  const GpuArray<float> scales({loss_scale, sent_loss_scale});
  cuda::start_message(kQueue, header, sent_loss_scale != 0 ? scales.data() + 1 : nullptr,
                      message.data(), message_words(limits.count));
  for (int g = 0; g < limits.count; ++g) {
    const GpuModel gpu({{{DType::float32, groups[g]}}});
    const auto total = message.buffer().slice(message_words(g), PartialNorm::kWords);
    gpu.executor()->measure(std::array{0}, {.order = limits.order, .total = total});
  }
  const auto run = [&](double known, const float* on_device) {
    const auto factors = GpuArray<double>::zeros(2 * groups.size());
    const auto wide = GpuArray<double>::zeros(1);
    const auto narrow = GpuArray<float>::zeros(3);
    cuda::decide(
        kQueue, message.data(), limits, known, on_device,
        {factors.data(), wide.data(), narrow.data(), narrow.data() + 1, narrow.data() + 2});
    Numbers result;
    const Numbers pairs = factors.read();
    for (int g = 0; g < limits.count; ++g) result.push_back(pairs[2 * g] * pairs[2 * g + 1]);
    EXPECT_TRUE(reference::same(static_cast<float>(wide.read()[0]), narrow.read()[0]));
    std::ranges::copy(narrow.read(), back_inserter(result));
    return result;
  };
  Numbers result = run(loss_scale, nullptr);
  EXPECT_TRUE(same(result, run(77, scales.data())));
  return result;
}

TEST(CudaDecide, EachGroupHasItsOwnLimitAndTheLossScaleIsDividedOut) {
  const FixedLimits limits{.groups = {{{2.5}}, {{100}}, {{1}, true}}};
  EXPECT_EQ(decided({{3, 4}, {12}, {8}}, limits), (Numbers{0.5, 1, 0.125, 13, 2, 0}));
  EXPECT_EQ(decided({{12, 16}, {48}, {32}}, limits, 4), (Numbers{0.125, 0.25, 0.03125, 13, 8, 0}));
  EXPECT_EQ(decided({{3, -4}, {2}}, {.order = kInfinity, .groups = {{{1}}, {{1}}}}),
            (Numbers{0.25, 0.5, 4, 4, 0}));
}

TEST(CudaDecide, AFloat64NormIsNotRoundedToFloat32) {
  FixedLimits limits{.groups = {{{1}}}};
  EXPECT_EQ(decided({{1, 1}}, limits)[0], 1 / double{std::sqrt(2.0F)});
  limits.float64 = true;
  EXPECT_EQ(decided({{1, 1}}, limits)[0], 1 / std::sqrt(2.0));
}

TEST(CudaDecide, TheMostGroups) {
  FixedLimits limits{.order = 1};
  limits.groups[FixedLimits::kMostGroups - 1].max_norm = 1;
  Numbers expected(FixedLimits::kMostGroups - 1, 1);
  expected.insert(expected.end(), {0.5, 64, 1, 0});
  EXPECT_EQ(decided(std::vector<Numbers>(FixedLimits::kMostGroups, {1, -1}), limits), expected);
}

TEST(CudaDecide, NaNSpreadsOrSkips) {
  FixedLimits limits{.groups = {{{1}}, {{1}}}};
  EXPECT_TRUE(same(decided({{2}, {NAN}}, limits), {0.5, NAN, NAN, 2, 1}));
  limits.skips = true;
  EXPECT_TRUE(same(decided({{2}, {NAN}}, limits, 2), {0.5, 0.5, NAN, 2, 1}));
}

TEST(CudaDecide, ARefusalOrAnotherLossScaleWritesNothing) {
  FixedLimits limits{.groups = {{{1}}}};
  const Numbers refused{1, NAN, 1, 1};
  Header header;
  header.words[Header::kRefused] = 1;
  EXPECT_TRUE(same(decided({{8}}, limits, 2, header), refused));
  EXPECT_TRUE(same(decided({{8}}, limits, 0), refused));
  limits.shared = true;
  header = {};
  header.words[Header::kSchedule + 1] = Header::kDigestRange;
  EXPECT_EQ(decided({{8}}, limits, 2, header, 2), (Numbers{0.125, 4, 8, 0}));
  EXPECT_TRUE(same(decided({{8}}, limits, 2, header, 4), refused));
}

TEST(CudaDecide, RefusesWhatItsKernelCannotTake) {
  std::vector<FixedLimits> unfit(2);
  unfit[0].order = 3;
  unfit[1].count = FixedLimits::kMostGroups + 1;
  for (const FixedLimits& limits : unfit) {
    EXPECT_THROW(cuda::decide(kQueue, nullptr, limits, 1, nullptr, {}), std::invalid_argument);
  }
}

}  // namespace
}  // namespace gradclip::test
