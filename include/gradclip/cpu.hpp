// The passes over CPU memory. Threads come from OpenMP. They trust their views: see `validate` and
// `for_writing`, or use the functions in gradclip.hpp, which check.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "gradclip/partial_norm.hpp"
#include "gradclip/view.hpp"

namespace gradclip {

struct MeasureOptions {
  double order = 2;
  // Sum without any error, several times slower. Never gives an unsettled verdict.
  bool exact = false;
  // The norm from the first round, where `needs_peak(order)`.
  double peak = 1;
  // If not empty, one entry a view, which receives that view's sum of |x|^order (orders 1 and 2)
  // or largest |x| (order +inf). It is finite exactly if the view's elements are.
  std::span<double> parts{};
};

PartialNorm measure(std::span<const View> views, const MeasureOptions& options = {});

// x *= factor. Half types are multiplied in float32. A factor of 1 writes nothing.
void scale(std::span<const View> views, double factor);

// Clamps to [-limit, limit], with the limit rounded to each view's type. NaN stays.
void clamp(std::span<const View> views, double limit);

// A view cut into `count` equal, consecutive rows, whose values are at `first` onwards in an array.
struct Rows {
  std::int64_t first = 0;
  std::int64_t count = 1;
};

// Each row's sum of squares, and a factor for each row. `rows` has one entry a view.
void row_squares(std::span<const View> views, std::span<const Rows> rows, std::span<double> sums);
void scale_rows(std::span<const View> views, std::span<const Rows> rows,
                std::span<const double> factors);

// The kernels this processor can run, best first; those in use; and a way to force others, as the
// environment variable GRADCLIP_ISA does. An unknown name throws std::invalid_argument.
std::vector<std::string_view> instruction_sets();
std::string_view instruction_set();
void use_instruction_set(std::string_view name);

}  // namespace gradclip
