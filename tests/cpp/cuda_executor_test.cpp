// The CUDA executor: choosing tensors, flags, scratch copies, and the passes over rows.
#include <gtest/gtest.h>

#include "gpu_memory.hpp"

namespace gradclip::test {
namespace {

constexpr std::array kKernelDTypes{DType::float32, DType::bfloat16, DType::float16};

PartialNorm measured(Executor& executor, const std::vector<std::int32_t>& tensors,
                     MeasureRequest request = {}) {
  const auto total = GpuArray<std::int64_t>::zeros(PartialNorm::kWords);
  request.total = total.buffer();
  executor.measure(tensors, request);
  return partial_norm(total);
}

Model three_tensors() {
  return {{{DType::float32, {3, 4}}, {DType::bfloat16, {12}}, {DType::float16, {1, NAN}}}};
}

TEST(CudaExecutor, TouchesOnlyTheTensorsAskedFor) {
  GpuModel gpu(three_tensors());
  const auto executor = gpu.executor();
  const auto parts = GpuArray<double>::zeros(4);
  EXPECT_EQ(finish(measured(*executor, {1, kNoTensor, 7, 0}, {.parts = parts.buffer()})).norm, 13);
  EXPECT_EQ(parts.read(), (std::vector<double>{144, 0, 0, 25}));
  executor->scale(std::array{0}, {.value = 2});
  executor->scale(std::array{1}, {.on_device = GpuArray<double>({0.5, 0.25}).buffer()});
  executor->clamp(std::array{0, kNoTensor}, 7);
  EXPECT_TRUE(same(gpu.values(), {6, 7, 1.5, 1, NAN}));
}

TEST(CudaExecutor, ReplicasGiveFlagsAndPartsButNoNorm) {
  const GpuModel gpu(three_tensors());
  const auto executor = gpu.executor();
  for (const double order : {2.0, 3.0, -kInfinity}) {
    PartialNorm expected;
    EXPECT_EQ(measured(*executor, {0, 1}, {.order = order, .flags_only = true}).words,
              expected.words);
    expected.words[PartialNorm::kNan] = 1;
    EXPECT_EQ(measured(*executor, {0, 2}, {.order = order, .flags_only = true}).words,
              expected.words);
  }
  const auto parts = GpuArray<double>::zeros(2);
  EXPECT_EQ(measured(*executor, {0, 1}, {.flags_only = true, .parts = parts.buffer()}).words,
            PartialNorm{}.words);
  EXPECT_EQ(parts.read(), (std::vector<double>{25, 144}));
}

TEST(CudaExecutor, ACopyLeavesTheOriginalAlone) {
  GpuModel gpu(three_tensors());
  const auto copy = gpu.executor()->copy(1);
  copy->clamp(std::array{0, 1}, 2);
  EXPECT_EQ(finish(measured(*copy, {0, 1, 2})).norm, 2);
  EXPECT_TRUE(same(gpu.values(), three_tensors().values()));
  EXPECT_EQ(gpu.executor()->copy(3), nullptr);
}

// Both row passes over whole tensors of these shapes. Returns the sums.
std::vector<double> check_rows(const std::vector<std::pair<int, int>>& shapes, DType dtype,
                               int offset) {
  std::mt19937 random(7);
  Model cpu;
  std::vector<RowPiece> pieces;
  std::vector<Rows> rows;
  std::vector<double> factors;
  for (const auto& [count, length] : shapes) {
    pieces.push_back({static_cast<std::int32_t>(pieces.size()), std::ssize(factors), count});
    rows.push_back({std::ssize(factors), count});
    cpu.buffers.emplace_back(dtype, random_values(random, count * length), offset);
    for (int i = 0; i < count; ++i)
      factors.push_back(std::array{0.3, 1.0, 1e-40, 0.7}[factors.size() % 4]);
  }
  GpuModel gpu(cpu);
  const auto on_gpu = GpuArray<double>::zeros(factors.size());
  gpu.executor()->row_squares(pieces, on_gpu.buffer());
  std::vector<double> sums = on_gpu.read();
  std::vector<double> expected(factors.size());
  row_squares(cpu.views(), rows, expected);
  for (std::size_t i = 0; i < sums.size(); ++i)
    EXPECT_NEAR(sums[i], expected[i], 1e-12 * expected[i]);

  gpu.executor()->scale_rows(pieces, GpuArray<double>(factors).buffer());
  scale_rows(cpu.views(), rows, factors);
  EXPECT_TRUE(same(gpu.values(), cpu.values()));
  return sums;
}

TEST(CudaExecutor, RowsOfAnyLengthHaveTheSameSumsAtAnyAddress) {
  const std::vector<std::pair<int, int>> shapes{{700, 1},  {259, 3},  {33, 17},   {9, 64},
                                                {9, 1025}, {3, 8192}, {3, 16385}, {1, 40001}};
  for (const DType dtype : kKernelDTypes) {
    EXPECT_EQ(check_rows(shapes, dtype, 0), check_rows(shapes, dtype, 12));
  }
}

TEST(CudaExecutor, RowsOfSeveralSegmentsAndMoreThanOneTable) {
  check_rows({{2, 262'147}, {5, 5}, {1, 530'000}}, DType::float32, 0);
  check_rows(std::vector<std::pair<int, int>>(900, {2, 3}), DType::bfloat16, 2);
}

double sum_of_one_row(DType dtype, const std::vector<double>& values) {
  const GpuModel gpu({{{dtype, values}}});
  const auto sum = GpuArray<double>::zeros(1);
  gpu.executor()->row_squares(std::array{RowPiece{0, 0, 1}}, sum.buffer());
  return sum.read()[0];
}

void check_one_row(DType dtype, const std::vector<double>& values) {
  long double exact = 0;
  for (const long double value : Model{{{dtype, values}}}.values()) exact += value * value;
  const auto expected = static_cast<double>(exact);
  EXPECT_NEAR(sum_of_one_row(dtype, values), expected, 1e-13 * expected) << values[0];
}

TEST(CudaExecutor, RowSumsAreAccurateOverTheWholeRange) {
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    for (const double size : {0.0, 0x1p-149, 0x7p-133, 1e-38, 1e-23, 0.7, 1e19, 3.3e38}) {
      check_one_row(dtype, std::vector<double>(8000, size));  // Its errors do not cancel.
      for (const double other : {1e-40, 1e-4 * size, 3e38}) {
        std::vector<double> values(8000, other);
        values[0] = values[4321] = -size;
        check_one_row(dtype, values);
      }
    }
    std::vector<double> rising(8000);
    for (std::size_t i = 0; i < rising.size(); ++i) rising[i] = 1e-40 * std::pow(1.0225, i);
    check_one_row(dtype, rising);
  }
  check_one_row(DType::float16, {0x1p-24, 0x3p-24});
  check_one_row(DType::float16, {65504, 0x1p-10, -65504});
}

TEST(CudaExecutor, RowSumsKeepInfAndNan) {
  for (const DType dtype : kKernelDTypes) {
    std::vector<double> values(1000, 3);
    values[1] = -kInfinity;
    EXPECT_EQ(sum_of_one_row(dtype, values), kInfinity);
    values[2] = NAN;
    EXPECT_TRUE(std::isnan(sum_of_one_row(dtype, values)));
    EXPECT_TRUE(std::isnan(sum_of_one_row(dtype, {NAN})));
  }
}

TEST(CudaExecutor, PiecesOfATensor) {
  GpuModel gpu({{{DType::float16, {1, 2, 3, 4, 5, 6, 7}}}});
  const auto executor = gpu.executor();
  const std::vector<RowPiece> pieces{{0, 3, 1, 0, 1}, {0, 0, 2, 1, 5}, {0, 2, 1, 5, 5}, {4, 2}};
  const auto sums = GpuArray<double>::zeros(4);
  executor->row_squares(pieces, sums.buffer());
  EXPECT_EQ(sums.read(), (std::vector<double>{13, 41, 0, 1}));
  const GpuArray<double> factors({2, 0.5, 9, 3});
  executor->scale_rows(pieces, factors.buffer());
  for (const RowPiece& bad : {RowPiece{0, 0, 2}, RowPiece{0, 4}, RowPiece{0, 0, 1, 0, 8}}) {
    EXPECT_THROW(executor->scale_rows(std::array{pieces[0], bad}, factors.buffer()),
                 std::invalid_argument);
  }
  EXPECT_EQ(gpu.values(), (std::vector<double>{3, 4, 6, 2, 2.5, 6, 7}));
}

}  // namespace
}  // namespace gradclip::test
