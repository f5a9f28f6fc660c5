// Strided, shared and contradictory views.
#include <gtest/gtest.h>

#include <set>
#include <utility>

#include "buffer.hpp"

namespace gradclip::test {
namespace {

using Floats = std::vector<float>;

// Where each scalar of a view lies, in the order of its dimensions.
std::vector<std::int64_t> offsets_of(const std::vector<Dim>& dims, std::int64_t first) {
  std::vector<std::int64_t> offsets{first};
  for (const Dim& dim : dims) {
    const std::vector<std::int64_t> inner = std::exchange(offsets, {});
    for (std::int64_t i = 0; i < dim.size; ++i) {
      for (const std::int64_t offset : inner) offsets.push_back(offset + i * dim.step);
    }
  }
  return offsets;
}

View view_into(Buffer& buffer, const std::vector<Dim>& dims, std::int64_t first) {
  char* const data = static_cast<char*>(buffer.view().data) + first * size_of(buffer.dtype());
  return {data, std::ssize(offsets_of(dims, first)), buffer.dtype(), false, dims};
}

// A random block of an array of this shape, with its dimensions in any order, and its first offset.
std::pair<std::vector<Dim>, std::int64_t> random_block(std::mt19937& random,
                                                       const std::array<std::int64_t, 3>& shape) {
  std::vector<Dim> dims;
  std::int64_t first = 0;
  std::int64_t step = 1;
  for (const std::int64_t size : shape) {
    const std::int64_t begin = random() % 2 == 0 ? 0 : random() % size;
    const std::int64_t every = random() % 4 == 0 ? 2 : 1;
    const std::int64_t most = (size - begin + every - 1) / every;
    dims.push_back({random() % 2 == 0 ? most : 1 + std::int64_t(random() % most), every * step});
    first += begin * step;
    step *= size;
  }
  std::ranges::shuffle(dims, random);
  return {dims, first};
}

TEST(Views, BlocksAreMeasuredAndScaledWhereTheyLie) {
  std::mt19937 random(5);
  // Runs that are gathered, that are read in place, and that are longer than a piece or a task.
  const std::array<std::array<std::int64_t, 3>, 4> shapes{
      {{9, 5, 4}, {32, 30, 7}, {300, 7, 3}, {40'000, 2, 2}}};
  for (int trial = 0; trial < 160; ++trial) {
    const auto& shape = shapes[trial % 10 == 0 ? 3 : trial % 3];
    const DType dtype = kDTypes[random() % 4];
    Buffer buffer(dtype, random_values(random, shape[0] * shape[1] * shape[2]), trial % 3);
    const auto [dims, first] = random_block(random, shape);
    const View view = view_into(buffer, dims, first);
    std::vector<double> expected = buffer.values();
    std::vector<double> elements;
    for (const std::int64_t at : offsets_of(dims, first)) elements.push_back(expected[at]);
    const double order = kExactOrders[random() % 4];
    ASSERT_EQ(total_norm({view}, {.order = order}).rounded, reference::norm(elements, order));

    const std::array rows{Rows{0, dims.back().size}};
    const std::int64_t length = view.size / rows[0].count;
    std::vector<double> sums(rows[0].count);
    std::vector<double> factors;
    row_squares({&view, 1}, rows, sums);
    for (std::int64_t row = 0; row < rows[0].count; ++row) {
      double sum = 0;
      for (const double x : std::span(elements).subspan(row * length, length)) sum += x * x;
      ASSERT_NEAR(sums[row], sum, 1e-11 * sum);
      factors.push_back(1.0 / static_cast<double>(1 + row % 5));
    }
    scale_rows({&view, 1}, rows, factors);
    scale({&view, 1}, 0.3);
    for (std::int64_t i = 0; const std::int64_t at : offsets_of(dims, first)) {
      const double once = reference::scaled(dtype, expected[at], factors[i++ / length]);
      expected[at] = reference::scaled(dtype, once, 0.3);
    }
    ASSERT_TRUE(same(buffer.values(), expected) && buffer.guard_intact()) << "trial " << trial;
  }
}

TEST(Views, ComplexPairsStayTogether) {
  Floats numbers{3, 6, 4, 8};  // Two real parts, then two imaginary parts.
  const std::array planes{Dim{2, 2}, Dim{2, 1}};
  EXPECT_EQ(total_norm({{numbers.data(), 4, DType::float32, true, planes}}, {.order = 1}).norm, 15);
}

TEST(Views, BlocksAreRefusedExactlyIfTheyShareAnElement) {
  std::mt19937 random(6);
  Buffer buffer(DType::float32, std::vector<double>(130));
  int accepted = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::vector<std::vector<Dim>> layouts(2 + trial % 2);
    std::vector<View> views;
    std::set<std::set<std::int64_t>> blocks;
    for (std::vector<Dim>& dims : layouts) {
      std::int64_t first = 0;
      // Now and then the buffer is read as another shape, or from a later start.
      std::tie(dims, first) = random_block(random, {random() % 8 == 0 ? 5 : 6, 5, 4});
      first += random() % 8 == 0 ? random() % 10 : 0;
      views.push_back(view_into(buffer, dims, first));
      const std::vector<std::int64_t> offsets = offsets_of(dims, first);
      blocks.emplace(offsets.begin(), offsets.end());
    }
    std::set<std::int64_t> all;
    std::int64_t total = 0;
    for (const auto& block : blocks) {
      all.insert(block.begin(), block.end());
      total += std::ssize(block);
    }
    if (total > std::ssize(all)) {
      ASSERT_THROW(for_writing(views), std::invalid_argument) << "trial " << trial;
      continue;
    }
    for (const View& view : for_writing(views)) total -= view.size;
    ASSERT_EQ(total, 0) << "trial " << trial;
    ++accepted;
  }
  EXPECT_GT(accepted, 5000);
}

TEST(Views, RepeatsAndOverlapsAreFoundAmongManyInAnyOrder) {
  std::mt19937 random(7);
  Floats heap(6000);
  std::array<float, 4> stack{};
  for (const int count : {1, 2, 40, 3000}) {
    std::vector<View> views{view(stack)};
    for (int i = 0; i < count; ++i) views.push_back({&heap[2 * i], 2});
    std::ranges::shuffle(views, random);
    views.push_back(views[random() % views.size()]);
    const std::vector<View> written = for_writing(views);
    for (int i = 0; i <= count; ++i) ASSERT_EQ(written[i].size, views[i].size);
    EXPECT_EQ(written.back().size, 0);
    views.back() = {&heap[2 * (random() % count) + 1], 1};
    EXPECT_THROW(for_writing(views), std::invalid_argument);
  }
}

TEST(Views, ColumnsOfOneBufferAreWrittenOnceEach) {
  Floats matrix{3, 0, 9, 0, 4, 9};
  const std::array column{Dim{2, 3}};
  const View first{matrix.data(), 2, DType::float32, false, column};
  const View second{&matrix[1], 2, DType::float32, false, column};
  EXPECT_EQ(clip_norm({first, second}, 2.5, {.eps = 0}).rounded, 5);
  EXPECT_EQ(matrix, (Floats{1.5, 0, 9, 0, 2, 9}));
}

TEST(Views, IdenticalViewsCountTwiceAndAreScaledOnce) {
  Floats gradient{1, 1};
  EXPECT_EQ(clip_norm({view(gradient), view(gradient)}, 1, {.eps = 0}).rounded, 2);
  EXPECT_EQ(gradient, (Floats{0.5, 0.5}));
}

TEST(Views, BadOnesAreRefusedBeforeAnyWrite) {
  Floats good{3, 4};
  Floats other{5, 6, 7};
  const std::array repeated{Dim{2, 0}};
  const std::array folded{Dim{2, 1}, Dim{2, 1}};
  const std::vector<std::vector<View>> cases{
      {{other.data(), -1}},
      {{nullptr, 1}},
      {{other.data(), 3, DType::float32, true}},
      {{other.data(), 2, DType::float32, false, repeated}},
      {{other.data(), 3, DType::float32, false, folded}},
      {{other.data(), 4, DType::float32, false, folded}},
      {{other.data(), 2}, {&other[1], 2}},
  };
  for (std::vector<View> views : cases) {
    views.insert(views.begin(), view(good));
    EXPECT_THROW(clip_norm(views, 1), std::invalid_argument);
    EXPECT_THROW(clip_value(views, 1), std::invalid_argument);
  }
  for (const double limit : {-1.0, std::nan("")}) {
    EXPECT_THROW(clip_norm({view(good)}, limit), std::invalid_argument);
    EXPECT_THROW(clip_value({view(good)}, limit), std::invalid_argument);
  }
  EXPECT_EQ(good, (Floats{3, 4}));
}

}  // namespace
}  // namespace gradclip::test
