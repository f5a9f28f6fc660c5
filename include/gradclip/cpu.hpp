// The passes over CPU memory, which take their threads from OpenMP. They do not check their views.
// Call `validate` and `for_writing` first, or use the functions in gradclip.hpp, which do so.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "gradclip/partial_norm.hpp"
#include "gradclip/view.hpp"

namespace gradclip {

struct MeasureOptions {
  double order = 2;
  // Sum without any rounding error. That is several times slower, but the Verdict is never
  // `unsettled`.
  bool exact = false;
  // If `needs_peak(order)` is true, this is the result of the first round.
  double peak = 1;
  // If this is not empty, it has one entry for each view. The entry receives that view's sum of
  // |x|^order (orders 1 and 2), or its largest |x| (order +inf). An entry is finite if and only if
  // all of the view's elements are finite.
  std::span<double> parts{};
  // If this is set, it receives the partial norm of order +inf, from the same pass over memory.
  PartialNorm* largest = nullptr;
};

PartialNorm measure(std::span<const View> views, const MeasureOptions& options = {});

// Multiplies each element by `factor`. Half types are multiplied in float32. A factor of 1 writes
// nothing.
void scale(std::span<const View> views, double factor);

// Clamps each element to [-limit, limit], with the limit rounded to its view's type. NaN is kept.
void clamp(std::span<const View> views, double limit);

// Divides a view into `count` consecutive rows of equal length. In an array of sums or factors, the
// rows' entries begin at index `first`.
struct Rows {
  std::int64_t first = 0;
  std::int64_t count = 1;
};

// The first function computes each row's sum of squares, and the second multiplies each row by its
// factor. `rows` has one entry for each view.
void row_squares(std::span<const View> views, std::span<const Rows> rows, std::span<double> sums);
void scale_rows(std::span<const View> views, std::span<const Rows> rows,
                std::span<const double> factors);

// Returns the instruction sets whose kernels this processor can run, the fastest first.
std::vector<std::string_view> instruction_sets();
// Returns the instruction set that is in use.
std::string_view instruction_set();
// Selects an instruction set, as the environment variable GRADCLIP_ISA does. Throws
// std::invalid_argument for an unknown name.
void use_instruction_set(std::string_view name);

}  // namespace gradclip
