// The CUDA passes over whole tensors, against the reference and the CPU.
#include <gtest/gtest.h>

#include "gpu_memory.hpp"

namespace gradclip::test {
namespace {

GpuArray<std::int64_t> gpu_measure(const GpuModel& model, double order, double* parts = nullptr) {
  const std::size_t slots = parts != nullptr ? model.views.size() : 1;
  const auto workspace = GpuArray<std::int64_t>::zeros(cuda::kSlotWords * slots);
  auto total = GpuArray<std::int64_t>::zeros(PartialNorm::kWords);
  cuda::measure(kQueue, model.views, order, workspace.data(), total.data(), parts);
  return total;
}

float gpu_norm(const GpuModel& model, double order) {
  const auto outcome = GpuArray<cuda::Outcome>::zeros(1);
  const auto rounded = GpuArray<float>::zeros(1);
  cuda::finish(kQueue, gpu_measure(model, order).data(), {.order = order}, outcome.data(),
               rounded.data());
  return rounded.read()[0];
}

Model random_model(std::mt19937& random, int tensors, int longest, int spread) {
  Model model;
  for (int i = 0; i < tensors; ++i) {
    const DType dtype = kDTypes[random() % 3];
    const auto offset = static_cast<int>(random() % 8 * size_of(dtype));
    const int held = dtype == DType::float16 ? std::min(spread, 12) : spread;
    model.buffers.emplace_back(dtype, random_values(random, random() % longest, held), offset);
  }
  return model;
}

std::vector<Model> models() {
  std::mt19937 random(5);
  return {random_model(random, 1, 2, 0), random_model(random, 30, 40, 120),
          random_model(random, 5, 60'000, 2), random_model(random, 5, 30'000, 120),
          random_model(random, 1500, 20, 30)};  // More than one table of tensors.
}

TEST(Cuda, SumsAreTheExactOnesOfTheCpu) {
  for (Model& model : models()) {
    for (const double order : kExactOrders) {
      EXPECT_EQ(gpu_norm(GpuModel(model), order), reference::norm(model.values(), order));
      const PartialNorm cpu = measure(model.views(), {.order = order, .exact = true});
      const Question question{.order = order, .float64 = true};
      EXPECT_DOUBLE_EQ(finish(partial_norm(gpu_measure(GpuModel(model), order)), question).norm,
                       finish(cpu, question).norm);
    }
  }
}

TEST(Cuda, EveryLengthAndAlignmentStaysInBounds) {
  std::mt19937 random(6);
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    for (const int length : {1, 3, 4, 7, 8, 9, 1023, 4095, 4096, 4097, 8193, 16'385}) {
      for (int offset = 0; offset < 16; offset += static_cast<int>(size_of(dtype))) {
        GpuModel gpu({{{dtype, random_values(random, length), offset}}});
        cuda::clamp(kQueue, gpu.views, 2);
        ASSERT_EQ(gpu_norm(gpu, 2), reference::norm(gpu.values(), 2));
        ASSERT_LE(gpu_norm(gpu, kInfinity), 2);
      }
    }
  }
}

TEST(Cuda, TiesSubnormalsAndNonFiniteElements) {
  for (const int order : {1, 2}) {
    const std::vector<double> halfway = tie(order, (1 << 24) + 1);
    for (const double extra : {0.0, 0x1p-149, 3e38, kInfinity, std::nan("")}) {
      Model model{{{DType::float32, halfway}, {DType::float32, {extra, -extra}}}};
      EXPECT_TRUE(reference::same(gpu_norm(GpuModel(model), order),
                                  reference::norm(model.values(), order)));
    }
    Model tiny{{{DType::bfloat16, {0x1p-133, 0x3p-133}}, {DType::float32, {0x1p-149}}}};
    EXPECT_EQ(gpu_norm(GpuModel(tiny), order), reference::norm(tiny.values(), order));
  }
}

// Adds up |x|^order in integers, with none of the library's code, as the limbs of a PartialNorm.
std::vector<std::int64_t> exact_limbs(const std::vector<double>& values, int order) {
  std::vector<std::int64_t> limbs(PartialNorm::kLimbCount);
  for (const double value : values) {
    int exponent = 0;
    const auto digits =
        static_cast<std::uint64_t>(std::frexp(std::fabs(value), &exponent) * 0x1p24);
    const int bit = order * (exponent - 24) + 32 * PartialNorm::kUnitLimb;
    auto term = static_cast<__uint128_t>(order == 2 ? digits * digits : digits) << bit % 32;
    for (int limb = bit / 32; term != 0; ++limb, term >>= 32) {
      term += limbs[limb];
      limbs[limb] = static_cast<std::uint32_t>(term);
    }
  }
  return limbs;
}

// Compares the whole sum. The rounded norm would hide a fault in the small elements.
void expect_exact_sums(const Model& model) {
  const GpuModel gpu(model);
  for (const int order : {1, 2}) {
    const std::vector<std::int64_t> words = gpu_measure(gpu, order).read();
    EXPECT_EQ(std::vector(words.begin() + PartialNorm::kLimbs, words.end()),
              exact_limbs(model.values(), order))
        << "order " << order;
  }
}

// Magnitudes just below 2^top. One in `rarity` is up to `depth` binades smaller, and some are zero.
std::vector<double> heavy_tailed(std::mt19937& random, int count, int top, int depth, int rarity) {
  std::uniform_real_distribution<double> significand(0.5, 0.99);
  std::vector<double> values(count);
  for (double& value : values) {
    const int drop = random() % rarity == 0 ? static_cast<int>(random() % (depth + 1)) : 0;
    value = random() % 16 == 0 ? 0 : std::ldexp(significand(random), top - drop);
    if (random() % 2 == 0) value = -value;
  }
  return values;
}

TEST(Cuda, HeavyTailedSumsAreExact) {
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const DType dtype = kDTypes[seed % 3];
    const auto pick = [&](std::initializer_list<int> choices) {
      return choices.begin()[random() % choices.size()];
    };
    const int top = dtype == DType::float16 ? pick({-20, -13, 0, 16})
                                            : pick({-140, -125, -102, -78, -10, 0, 24, 25, 128});
    const int depth = pick({15, 20, 30, 45, 70, 280});
    const int rarity = pick({1, 30, 2000});  // At 2000, one thread decides for its warp.
    const auto count = static_cast<int>(random() % 9000);
    const auto offset = static_cast<int>(random() % 8 * size_of(dtype));
    expect_exact_sums({{{dtype, heavy_tailed(random, count, top, depth, rarity), offset}}});
  }
}

// Every bit of both elements is set, so a digit too few loses one.
TEST(Cuda, EveryDistanceBetweenTwoMagnitudesIsExact) {
  for (const auto& [dtype, bits] : {std::pair{DType::float32, 24}, std::pair{DType::bfloat16, 8},
                                    std::pair{DType::float16, 11}}) {
    const double ones = 1 - std::ldexp(1, -bits);
    for (const int top : {dtype == DType::float16 ? 16 : 24, -80}) {
      Model model;
      for (int distance = 0; distance < 75; ++distance) {
        model.buffers.emplace_back(
            dtype, std::vector{std::ldexp(ones, top), 0.0, -std::ldexp(ones, top - distance)});
      }
      expect_exact_sums(model);
    }
    expect_exact_sums({{{dtype, std::vector<double>(20'000, ones)}}});  // The largest digits.
  }
}

TEST(Cuda, OneNonFiniteElementAmongManyIsFound) {
  std::mt19937 random(8);
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    for (const double special : {kInfinity, -kInfinity, std::nan(""), -std::nan("")}) {
      std::vector<double> values = heavy_tailed(random, 5000, 0, 60, 30);
      values[random() % values.size()] = special;
      const GpuModel gpu({{{dtype, values}}});
      for (const double order : {1.0, 2.0, kInfinity}) {
        EXPECT_TRUE(reference::same(gpu_norm(gpu, order), std::fabs(special)));
      }
    }
  }
}

TEST(Cuda, AWorkspaceAndPartsMayHoldAnything) {
  const GpuArray<std::int64_t> workspace(std::vector<std::int64_t>(3 * cuda::kSlotWords, 77));
  const GpuArray<double> parts({-1, -1, -1});
  for (const double last : {12.0, 0.0, 12.0}) {
    const GpuModel gpu(
        {{{DType::float32, {3, 4}}, {DType::float32, {}}, {DType::float16, {last}}}});
    for (double* wanted : {static_cast<double*>(nullptr), parts.data()}) {
      const auto total = GpuArray<std::int64_t>::zeros(PartialNorm::kWords);
      cuda::measure(kQueue, gpu.views, 2, workspace.data(), total.data(), wanted);
      EXPECT_EQ(finish(partial_norm(total)).norm, last == 0 ? 5 : 13);
    }
    EXPECT_EQ(parts.read(), (std::vector<double>{25, -1, last * last}));
  }
}

TEST(Cuda, PartsMatchTheCpu) {
  for (Model& model : models()) {
    for (const double order : {1.0, 2.0, kInfinity}) {
      std::vector<double> expected(model.buffers.size());
      const auto on_gpu = GpuArray<double>::zeros(model.buffers.size());
      measure(model.views(), {.order = order, .parts = expected});
      const PartialNorm total = partial_norm(gpu_measure(GpuModel(model), order, on_gpu.data()));
      EXPECT_EQ(finish(total, {.order = order}).rounded, reference::norm(model.values(), order));
      const std::vector<double> parts = on_gpu.read();
      for (std::size_t i = 0; i < parts.size(); ++i) {
        ASSERT_NEAR(parts[i], expected[i], 1e-12 * expected[i]);
      }
    }
  }
}

TEST(Cuda, WritesMatchTheCpu) {
  for (Model& cpu : models()) {
    GpuModel gpu(cpu);
    for (const double factor : {1.0, 0.3, 1e-40, std::nan("")}) {
      cuda::clamp(kQueue, gpu.views, 1e5);
      clamp(cpu.views(), 1e5);
      cuda::scale(kQueue, gpu.views, GpuArray<double>({factor}).data());
      scale(cpu.views(), factor);
      ASSERT_TRUE(same(gpu.values(), cpu.values())) << factor;
    }
  }
}

TEST(Cuda, TheSelfTestPasses) {
  EXPECT_EQ(cuda::self_test(kQueue, gpu_allocate(cuda::kSelfTestBytes).get()), "");
}

TEST(Cuda, RefusesWhatItsKernelsCannotTake) {
  const GpuModel wide({{{DType::float64, {1}}}});
  const GpuModel unaligned({{{DType::float32, {1}, 1}}});
  EXPECT_THROW(gpu_measure(wide, 2), std::invalid_argument);
  EXPECT_THROW(gpu_measure(unaligned, 2), std::invalid_argument);
  EXPECT_THROW(gpu_measure(GpuModel(Model{}), 3), std::invalid_argument);
  EXPECT_THROW((void)wide.executor(), std::invalid_argument);
}

}  // namespace
}  // namespace gradclip::test
