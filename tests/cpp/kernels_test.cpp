// Every instruction set × dtype × awkward length × misalignment.
#include <gtest/gtest.h>

#include <bit>

#include "buffer.hpp"

namespace gradclip::test {
namespace {

class Kernels : public testing::TestWithParam<std::tuple<std::string_view, DType>> {
 protected:
  void SetUp() override { use_instruction_set(std::get<0>(GetParam())); }
  void TearDown() override { use_instruction_set(instruction_sets().front()); }
  static DType dtype() { return std::get<1>(GetParam()); }

  template <class Check>
  static void for_shapes(Check check) {
    std::mt19937 random(1);
    for (const int length :
         {0, 1, 2, 3, 7, 15, 17, 31, 33, 63, 64, 65, 127, 129, 255, 1025, 2049}) {
      for (const int offset : {0, 1, 2, 4, 7, 16, 62}) {
        SCOPED_TRACE(testing::Message() << "length " << length << ", offset " << offset);
        Buffer buffer(dtype(), random_values(random, length), offset);
        check(buffer);
        ASSERT_TRUE(buffer.guard_intact());
      }
    }
  }

  // Every 16-bit pattern, at the top of the dtype's bits.
  static Buffer patterns() {
    std::vector<double> values(65536);
    for (std::uint64_t i = 0; i < values.size(); ++i) {
      values[i] = reference::decode(dtype(), i << (8 * size_of(dtype()) - 16));
    }
    return {dtype(), values};
  }

  static void check_scale(Buffer& buffer, double factor) {
    std::vector<double> expected = buffer.values();
    for (double& value : expected) value = reference::scaled(dtype(), value, factor);
    scale(std::array{buffer.view()}, factor);
    ASSERT_TRUE(same(buffer.values(), expected)) << "factor " << factor;
  }

  static void check_clamp(Buffer& buffer, double limit) {
    std::vector<double> expected = buffer.values();
    for (double& value : expected) value = std::clamp(value, -limit, limit);
    clip_value({buffer.view()}, limit);
    ASSERT_TRUE(same(buffer.values(), expected));
  }
};

TEST_P(Kernels, NormIsCorrectlyRounded) {
  for_shapes([](Buffer& buffer) {
    for (const double order : kExactOrders) {
      ASSERT_EQ(total_norm({buffer.view()}, {.order = order}).rounded,
                reference::norm(buffer.values(), order));
    }
  });
}

TEST_P(Kernels, OrderZeroCountsEveryElementThatIsNotZero) {
  for_shapes([](Buffer& buffer) {
    const std::int64_t width = size_of(dtype());
    char* const data = static_cast<char*>(buffer.view().data);
    for (std::int64_t i = 1; i < buffer.size(); i += 3) std::memset(data + i * width, 0, width);
    ASSERT_EQ(total_norm({buffer.view()}, {.order = 0}).norm,
              buffer.size() - std::ranges::count(buffer.values(), 0.0));
  });
  // These have both zeros, subnormals, infinities and NaN.
  std::vector<double> values = patterns().values();
  EXPECT_TRUE(std::isnan(total_norm({Buffer(dtype(), values).view()}, {.order = 0}).norm));
  std::erase_if(values, [](double value) { return std::isnan(value); });
  const Verdict verdict = total_norm({Buffer(dtype(), values).view()}, {.order = 0});
  EXPECT_EQ(verdict.norm, std::ssize(values) - 2);
  EXPECT_TRUE(verdict.nonfinite);
}

TEST_P(Kernels, MultiplesOfAHalfAgreeWithPow) {
  for_shapes([](Buffer& buffer) {
    const std::vector<double> values = buffer.values();
    for (const double order : {0.5, 1.5, 3.0, 4.0, 7.5, 8.0, 8.5}) {
      double sum = 0;
      for (const double value : values) sum += std::pow(std::fabs(value), order);
      const double expected = std::pow(sum, 1 / order);
      ASSERT_NEAR(total_norm({buffer.view()}, {.order = order}).norm, expected, 1e-7 * expected);
    }
  });
}

TEST_P(Kernels, AnyNanFactorSpreads) {
  for (const double factor : {std::nan(""), std::bit_cast<double>(~std::uint64_t{0})}) {
    Buffer buffer = patterns();
    scale(std::array{buffer.view()}, factor);
    ASSERT_TRUE(std::ranges::all_of(buffer.values(), [](double x) { return std::isnan(x); }));
  }
}

TEST_P(Kernels, OnePassGivesTheSumAndTheLargestElement) {
  const auto check = [](Buffer& buffer) {
    PartialNorm largest;
    const PartialNorm sum =
        measure(std::array{buffer.view()}, {.exact = true, .largest = &largest});
    ASSERT_TRUE(reference::same(finish(sum).rounded, reference::norm(buffer.values(), 2)));
    ASSERT_TRUE(reference::same(finish(largest, {.order = kInfinity}).rounded,
                                reference::norm(buffer.values(), kInfinity)));
  };
  for_shapes(check);
  std::mt19937 random(8);
  Buffer several_tasks(dtype(), random_values(random, 150'001));
  check(several_tasks);
  Buffer nonfinite = patterns();
  check(nonfinite);
}

TEST_P(Kernels, ScaleRoundsToNearestEven) {
  for_shapes([](Buffer& buffer) { check_scale(buffer, 0.3); });
  for (const double factor : {0.0, 0.5, 0.7, 1e-5, 1e-42}) {
    Buffer buffer = patterns();
    check_scale(buffer, factor);
  }
}

TEST_P(Kernels, ClampKeepsNanAndHoldsInfinity) {
  for_shapes([](Buffer& buffer) { check_clamp(buffer, 0.75); });
  Buffer buffer = patterns();
  check_clamp(buffer, 3);
}

TEST_P(Kernels, SeesANonFiniteElementAnywhere) {
  for (int position = 0; position < 300; ++position) {
    for (const double bad : {-kInfinity, std::nan("")}) {
      std::vector<double> values(300, 1);
      values[position] = bad;
      Buffer buffer(dtype(), values, position % 3);
      for (const double order : kExactOrders) {
        const Verdict verdict = total_norm({buffer.view()}, {.order = order});
        ASSERT_TRUE(verdict.nonfinite);
        ASSERT_TRUE(reference::same(verdict.rounded, reference::norm(values, order)));
      }
    }
  }
}

TEST_P(Kernels, CoversEveryExponentAcrossTasks) {
  std::vector<double> values = patterns().values();
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  for (const double bound : {1e-39, 1e-6, 1.0, kInfinity}) {
    std::vector<double> small;
    std::ranges::copy_if(values, back_inserter(small), [&](double x) { return fabs(x) < bound; });
    Buffer buffer(dtype(), small);
    for (const double order : {1.0, 2.0}) {
      EXPECT_EQ(total_norm({buffer.view()}, {.order = order}).rounded,
                reference::norm(small, order));
    }
  }
}

// Half types are summed by a shortcut that misreads zeros, subnormals and the largest exponent.
TEST_P(Kernels, OneElementAmongZerosIsTheNorm) {
  const reference::Format format = reference::format_of(dtype());
  Buffer buffer(dtype(), std::vector<double>(32768));
  View view = buffer.view();
  for (const std::int64_t size : {1, 77, 32768}) {
    view.size = size;
    char* const last = static_cast<char*>(view.data) + (size - 1) * size_of(dtype());
    for (std::uint64_t top = 0; top < 512; top += size < 100 ? 1 : 51) {
      for (const std::uint64_t low : {0, 1}) {
        const std::uint64_t bits = top * (format.sign() >> 8) + low;
        const double value = std::fabs(reference::decode(dtype(), bits));
        if (dtype() == DType::float64 && !(value > 1e-100 && value < 1e100)) continue;
        std::memcpy(last, &bits, size_of(dtype()));
        for (const double order : {1.0, 2.0}) {
          double part = -1;
          measure({&view, 1}, {.order = order, .parts = {&part, 1}});
          ASSERT_TRUE(reference::same(part, order == 2 ? value * value : value)) << bits;
        }
      }
    }
    std::memset(last, 0, size_of(dtype()));
  }
}

INSTANTIATE_TEST_SUITE_P(All, Kernels,
                         testing::Combine(testing::ValuesIn(instruction_sets()),
                                          testing::ValuesIn(kDTypes)));

TEST(InstructionSets, UnknownNameIsRefused) {
  EXPECT_THROW(use_instruction_set("mmx"), std::invalid_argument);
  EXPECT_GE(instruction_sets().size(), 2U);
}

}  // namespace
}  // namespace gradclip::test
