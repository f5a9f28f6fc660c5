// Strided, shared and contradictory views.
#include <gtest/gtest.h>

#include "buffer.hpp"

namespace gradclip::test {
namespace {

using Floats = std::vector<float>;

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
