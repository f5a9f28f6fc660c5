// Apply: writes that have been decided on, but not made.
#pragma once

#include "plan/plan.hpp"
#include "reduce/gradients.hpp"

namespace gradclip {

// One of: a factor for each row of some pieces, a factor for all, or a clamp.
struct Write {
  std::vector<RowPiece> pieces{};  // In the order of their tensors.
  Buffer row_factors{};
  double factor = 1;
  double clamp = kInfinity;
};

// Those of the pieces that these factors change.
Write row_write(std::vector<RowPiece> pieces, std::vector<double> factors);

// `tensors` is in ascending order.
void perform(std::span<const Write> writes, Executor& executor, TensorIndices tensors);

// The factor may lie on another device than the executor.
void scale_on(Executor& executor, TensorIndices tensors, const Scalar& factor);

// Of tensors that are one memory only the first is written, so all must be in one group. Throws
// GradientError if not. `writes` comes from `for_writing(reads)`. Returns whether there are any
// such.
bool check_repeats(const Plan& plan, std::span<const View> reads, std::span<const View> writes);

// Where each tensor of a group has its rows in an array. Rows that ranks share come first.
struct GroupRows {
  GroupRows(const Plan& plan, int group, const Gradients& gradients);

  std::int64_t shared = 0;
  std::int64_t total = 0;
  std::vector<RowPiece> read_weights;
  std::vector<RowPiece> read_gradients;  // Of shared rows, only those that this rank contributes.
  std::vector<RowPiece> all_gradients;
};

}  // namespace gradclip
