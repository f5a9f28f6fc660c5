// The CUDA kernels' own code, over simulated grids, against the reference and the CPU.
#include "gradclip/cuda.hpp"

#include <gtest/gtest.h>

#include "buffer.hpp"

namespace gradclip::test {
namespace {

constexpr cuda::Queue kQueue{.device = cuda::Queue::kSimulated};

PartialNorm simulate(const std::vector<View>& views, double order, double* parts = nullptr) {
  std::vector<std::int64_t> workspace(cuda::kSlotWords * (parts != nullptr ? views.size() : 1));
  PartialNorm total;
  cuda::measure(kQueue, views, order, workspace.data(), total.words.data(), parts);
  return total;
}

float simulated_norm(const std::vector<View>& views, double order) {
  cuda::Outcome outcome{};
  float rounded = 0;
  cuda::finish(kQueue, simulate(views, order).words.data(), {.order = order}, &outcome, &rounded);
  return rounded;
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
      EXPECT_EQ(simulated_norm(model.views(), order), reference::norm(model.values(), order));
      const PartialNorm cpu = measure(model.views(), {.order = order, .exact = true});
      const Question question{.order = order, .float64 = true};
      EXPECT_DOUBLE_EQ(finish(simulate(model.views(), order), question).norm,
                       finish(cpu, question).norm);
    }
  }
}

TEST(Cuda, EveryLengthAndAlignmentStaysInBounds) {
  std::mt19937 random(6);
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
    for (const int length : {1, 3, 4, 7, 8, 9, 1023, 4095, 4096, 4097, 8193}) {
      for (int offset = 0; offset < 16; offset += static_cast<int>(size_of(dtype))) {
        Buffer buffer(dtype, random_values(random, length), offset);
        cuda::clamp(kQueue, std::array{buffer.view()}, 2);
        ASSERT_EQ(simulated_norm({buffer.view()}, 2), reference::norm(buffer.values(), 2));
        ASSERT_LE(simulated_norm({buffer.view()}, kInfinity), 2);
        ASSERT_TRUE(buffer.guard_intact());
      }
    }
  }
}

TEST(Cuda, TiesSubnormalsAndNonFiniteElements) {
  for (const int order : {1, 2}) {
    const std::vector<double> halfway = tie(order, (1 << 24) + 1);
    for (const double extra : {0.0, 0x1p-149, 3e38, kInfinity, std::nan("")}) {
      Model model{{{DType::float32, halfway}, {DType::float32, {extra, -extra}}}};
      EXPECT_TRUE(reference::same(simulated_norm(model.views(), order),
                                  reference::norm(model.values(), order)));
    }
    Model tiny{{{DType::bfloat16, {0x1p-133, 0x3p-133}}, {DType::float32, {0x1p-149}}}};
    EXPECT_EQ(simulated_norm(tiny.views(), order), reference::norm(tiny.values(), order));
  }
}

TEST(Cuda, PartsMatchTheCpu) {
  for (Model& model : models()) {
    for (const double order : {1.0, 2.0, kInfinity}) {
      std::vector<double> expected(model.buffers.size());
      std::vector<double> parts(model.buffers.size());
      measure(model.views(), {.order = order, .parts = expected});
      EXPECT_EQ(finish(simulate(model.views(), order, parts.data()), {.order = order}).rounded,
                reference::norm(model.values(), order));
      for (std::size_t i = 0; i < parts.size(); ++i) {
        ASSERT_NEAR(parts[i], expected[i], 1e-12 * expected[i]);
      }
    }
  }
}

TEST(Cuda, WritesMatchTheCpu) {
  for (Model& model : models()) {
    Model cpu = model;
    for (const double factor : {1.0, 0.3, 1e-40, std::nan("")}) {
      cuda::clamp(kQueue, model.views(), 1e5);
      clamp(cpu.views(), 1e5);
      cuda::scale(kQueue, model.views(), &factor);
      scale(cpu.views(), factor);
      ASSERT_TRUE(same(model.values(), cpu.values())) << factor;
    }
    EXPECT_TRUE(std::ranges::all_of(model.buffers, &Buffer::guard_intact));
  }
}

TEST(Cuda, RefusesWhatItsKernelsCannotTake) {
  Buffer wide(DType::float64, {1});
  Buffer unaligned(DType::float32, {1}, 1);
  EXPECT_THROW(simulate({wide.view()}, 2), std::invalid_argument);
  EXPECT_THROW(simulate({unaligned.view()}, 2), std::invalid_argument);
  EXPECT_THROW(simulate({}, 3), std::invalid_argument);
}

}  // namespace
}  // namespace gradclip::test
