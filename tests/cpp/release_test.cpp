// The public names of the first release (commit 096c3f6), with their types and the order of their
// members. Most of this test is that it compiles.
#include <gtest/gtest.h>

#include <gradclip/cuda.hpp>
#include <gradclip/gradclip.hpp>

namespace {

using namespace gradclip;
using Views = std::span<const View>;
using Doubles = std::span<const double>;
using Words = std::int64_t*;

// Whether the function can still be taken as a pointer of this type.
template <class Type>
bool is(Type* function) {
  return function != nullptr;
}

TEST(Release, Functions) {
  EXPECT_TRUE((is<Verdict(const std::vector<View>&, const NormOptions&)>(total_norm)));
  EXPECT_TRUE((is<Verdict(const std::vector<View>&, double, const NormOptions&)>(clip_norm)));
  EXPECT_TRUE((is<void(const std::vector<View>&, double)>(clip_value)));
  EXPECT_TRUE(is<View(std::span<float>)>(view) && is<View(std::span<double>)>(view));
  EXPECT_TRUE(is<void(Views)>(validate) && is<std::vector<View>(Views)>(for_writing));
  EXPECT_TRUE((is<PartialNorm(Views, const MeasureOptions&)>(measure)));
  EXPECT_TRUE((is<void(Views, double)>(scale) && is<void(Views, double)>(clamp)));
  EXPECT_TRUE((is<void(Views, std::span<const Rows>, std::span<double>)>(row_squares)));
  EXPECT_TRUE((is<void(Views, std::span<const Rows>, Doubles)>(scale_rows)));
  EXPECT_TRUE(is<std::vector<std::string_view>()>(instruction_sets));
  EXPECT_TRUE(is<std::string_view()>(instruction_set) &&
              is<void(std::string_view)>(use_instruction_set));
  EXPECT_TRUE((is<Verdict(const PartialNorm&, const Question&)>(finish)));
  EXPECT_TRUE((is<double(double, double, double)>(clip_factor)));
  EXPECT_TRUE(is<std::vector<std::string>()>(cuda::architectures) &&
              is<std::string(int)>(cuda::obstacle));
  EXPECT_TRUE(is<bool(const View&)>(cuda::supports));
  EXPECT_TRUE((is<void(const cuda::Queue&, Views, double, Words, Words, double*)>(cuda::measure)));
  EXPECT_TRUE(
      (is<void(const cuda::Queue&, const std::int64_t*, const Question&, cuda::Outcome*, float*)>(
          cuda::finish)));
  EXPECT_TRUE((is<void(const cuda::Queue&, Views, const double*)>(cuda::scale)));
  EXPECT_TRUE((is<void(const cuda::Queue&, Views, double)>(cuda::clamp)));
}

TEST(Release, Constants) {
  static_assert(PartialNorm::kWords == 142 && PartialNorm::kLimbCount == 136 &&
                PartialNorm::kUnitLimb == 68);
  static_assert(PartialNorm::kNan == 0 && PartialNorm::kInf == 1 && PartialNorm::kRefused == 2);
  static_assert(PartialNorm::kBounded == 3 && PartialNorm::kRough == 4 && PartialNorm::kKey == 5 &&
                PartialNorm::kLimbs == 6);
  static_assert(cuda::kSlotWords == 22 && cuda::Queue::kSimulated == -1 &&
                AutoClip::kLongestHistory == 1'000'000);
  static_assert(reduction(kInfinity) == Reduce::max && reduction(2) == Reduce::sum &&
                needs_peak(3));
  static_assert(size_of(DType::float32) + size_of(DType::bfloat16) + size_of(DType::float16) +
                    size_of(DType::float64) ==
                16);
  std::vector<float> gradient{3, 4};
  std::vector<std::size_t> sizes;
  const AllReduce all_reduce = [&](std::span<std::int64_t> words, Reduce /*how*/) {
    sizes.push_back(words.size());
  };
  EXPECT_EQ(total_norm({view(gradient)}, {2, 1e-6, all_reduce}).rounded, 5);
  EXPECT_EQ(sizes, std::vector<std::size_t>{PartialNorm::kWords});
}

TEST(Release, MembersKeepTheirOrder) {
  const View whole{nullptr, 2, DType::float16, true, {}};
  EXPECT_TRUE(whole.data == nullptr && whole.size == 2 && whole.dtype == DType::float16 &&
              whole.complex && whole.dims.empty());
  EXPECT_EQ((Dim{2, 3}), (Dim{.size = 2, .step = 3}));
  const Rows rows{1, 2};
  EXPECT_TRUE(rows.first == 1 && rows.count == 2);
  const Question asked{1, 2, 3, 4, true};
  EXPECT_TRUE(asked.order == 1 && asked.max_norm == 2 && asked.eps == 3 && asked.peak == 4 &&
              asked.float64);
  const MeasureOptions options{1, true, 3, {}};
  EXPECT_TRUE(options.order == 1 && options.exact && options.peak == 3 && options.parts.empty());
  const auto [norm, factor, rounded, nonfinite, refused, unsettled] = Verdict{
      .norm = 1, .factor = 2, .rounded = 3, .nonfinite = true, .refused = false, .unsettled = true};
  EXPECT_TRUE(norm == 1 && factor == 2 && rounded == 3 && nonfinite && !refused && unsettled);
  const cuda::Outcome outcome{1, 2, 3};
  EXPECT_TRUE(outcome.norm == 1 && outcome.factor == 2 && outcome.skip == 3);
  const cuda::Queue queue{1, nullptr};
  EXPECT_TRUE(queue.device == 1 && queue.stream == nullptr);
}

class Counter : public RuleState {
 public:
  Counter() : RuleState(2) {}
  double add(double value) { return count_step() + steps() + (values()[0] += value); }
};

TEST(Release, Rules) {
  ZClip zclip(ZClip::Settings{0.9, 2, 2, 7, 0});
  EXPECT_EQ(zclip.limit(1), 7);
  ZClip copy = zclip;
  RuleState& state = copy;
  state.load(zclip.state());
  EXPECT_EQ(AutoClip(50, 2).limit(3), 3);
  EXPECT_EQ(AdaGC(1, AdaGC::Settings{1.05, 0.98, 1, 2}).factors(std::vector{4.0}, 4)[0], 0.5);
  EXPECT_EQ(AdaGC(1).state().size(), 2);
  std::vector<double> factors(1);
  AGC(0.5, 1e-3).factors(std::vector{1.0}, std::vector{4.0}, factors);
  EXPECT_EQ(factors[0], 0.25);
  EXPECT_EQ(Counter().add(3), 5);
}

}  // namespace
