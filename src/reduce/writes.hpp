// Writes to gradients that have been decided, and the functions that apply them.
#pragma once

#include "plan/plan.hpp"
#include "reduce/gradients.hpp"

namespace gradclip {

// One change to a group's gradients. The row factors apply first, then `factor`, and then `clamp`.
// The default of each member does nothing.
struct Write {
  std::vector<RowPiece> pieces{};  // They are sorted by tensor.
  Buffer row_factors{};
  double factor = 1;
  double clamp = kInfinity;
};

// Returns a write that multiplies each row by its factor. It leaves out the pieces whose factors
// are all 1.
Write row_write(std::vector<RowPiece> pieces, std::vector<double> factors);

// Applies the writes to `tensors`, which must be in ascending order.
void apply_writes(std::span<const Write> writes, Executor& executor, TensorIndices tensors);

// Multiplies the tensors by a factor, which may lie on a different device from the executor.
void scale_on(Executor& executor, TensorIndices tensors, const Scalar& factor);

// Returns whether any parameters share one gradient buffer. Such a buffer is written only once, so
// this throws GradientError if those parameters are in different groups. `writes` comes from
// `for_writing(reads)`.
bool check_repeats(const Plan& plan, std::span<const View> reads, std::span<const View> writes);

// Gives each row of a group's tensors an index in one array. Rows that ranks share come first.
struct GroupRows {
  GroupRows(const Plan& plan, int group, const Gradients& gradients);

  std::int64_t shared = 0;  // The number of rows that are sharded across ranks.
  std::int64_t total = 0;
  std::vector<RowPiece> read_weights;
  // The gradients to measure. A shared row is included only if this rank's shard counts.
  std::vector<RowPiece> read_gradients;
  // The gradients to write.
  std::vector<RowPiece> all_gradients;
};

}  // namespace gradclip
