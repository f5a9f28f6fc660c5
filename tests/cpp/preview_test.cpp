// The CPU executor's scratch copy, which measures the result of writes without making them.
#include <gtest/gtest.h>

#include "buffer.hpp"
#include "gradclip/executor.hpp"

namespace gradclip::test {
namespace {

// The tensor's index in the executors below, which have an empty view before it.
constexpr std::array<std::int32_t, 1> kTensor{1};

std::unique_ptr<Executor> executor_of(const View& view) {
  return cpu_executor({View{}, view}, {View{}, view});
}

gradclip::Buffer zeros(std::int64_t size) {
  return host_device()->zeros(gradclip::Buffer::Type::float64, size);
}

Verdict exact_norm(Executor& executor, double order) {
  const auto total = host_device()->zeros(gradclip::Buffer::Type::int64, PartialNorm::kWords);
  executor.measure(kTensor, {.order = order, .exact = true, .total = total});
  PartialNorm partial;
  std::copy_n(total.data<std::int64_t>(), PartialNorm::kWords, partial.words.begin());
  return finish(partial, {.order = order, .float64 = true});
}

// Returns a tensor's rows as one piece, or as several with some rows left out between them.
std::vector<RowPiece> random_pieces(std::mt19937& random, std::int64_t rows, std::int64_t length,
                                    bool is_dense) {
  if (!is_dense || random() % 2 == 0) return {{kTensor[0], 0, rows}};
  std::vector<RowPiece> pieces;
  for (std::int64_t row = 0, count = 0; row < rows; row += count + std::int64_t(random() % 3)) {
    count = 1 + std::int64_t(random() % std::min<std::int64_t>(rows - row, 5));
    pieces.push_back({kTensor[0], row, count, row * length, (row + count) * length});
  }
  std::ranges::shuffle(pieces, random);
  return pieces;
}

TEST(Preview, MeasuresWhatTheWritesWouldLeaveAndWritesNothing) {
  std::mt19937 random(9);
  // Rows that are shorter than a vector, that straddle the copied chunks, and that span tasks.
  const std::array<std::array<std::int64_t, 2>, 4> shapes{
      {{1, 5}, {700, 3}, {23, 333}, {3, 50'001}}};
  for (int trial = 0; trial < 96; ++trial) {
    SCOPED_TRACE(trial);
    const auto [rows, length] = shapes[trial % 12 == 0 ? 3 : trial % 3];
    const bool is_dense = random() % 4 != 0;
    Buffer untouched(kDTypes[random() % 4], random_values(random, rows * length), trial % 5);
    Buffer written = untouched;
    const std::vector<double> before = untouched.values();
    const std::array transposed{Dim{length, rows}, Dim{rows, 1}};
    std::array views{untouched.view(), written.view()};
    if (!is_dense) views[0].dims = views[1].dims = transposed;
    const std::array executors{executor_of(views[0])->copy(kTensor[0]), executor_of(views[1])};

    for (int write = 0; write < 3; ++write) {
      const std::vector<RowPiece> pieces = random_pieces(random, rows, length, is_dense);
      const gradclip::Buffer factors = zeros(rows);
      std::generate_n(factors.data<double>(), rows, [&] { return 1.0 / double(1 + random() % 3); });
      const auto kind = random() % 3;
      const std::array sums{zeros(rows), zeros(rows)};
      for (int i = 0; i < 2; ++i) {
        if (kind == 0) executors[i]->scale_rows(pieces, factors);
        if (kind == 1) executors[i]->scale(kTensor, {0.3});
        if (kind == 2) executors[i]->clamp(kTensor, 0.7);
        executors[i]->row_squares(pieces, sums[i]);
      }
      for (const double order : kExactOrders) {
        ASSERT_EQ(exact_norm(*executors[0], order).norm, exact_norm(*executors[1], order).norm);
      }
      for (std::int64_t row = 0; row < rows; ++row) {
        const double expected = sums[1].data<double>()[row];
        ASSERT_NEAR(sums[0].data<double>()[row], expected, 1e-12 * expected);
      }
    }
    ASSERT_TRUE(same(untouched.values(), before));
  }
}

}  // namespace
}  // namespace gradclip::test
