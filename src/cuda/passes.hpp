// The passes that only the executor and the self-test call. gradclip/cuda.hpp has the others.
#pragma once

#include <span>

#include "cuda/budget_kernels.hpp"
#include "cuda/write_kernels.hpp"
#include "gradclip/cpu.hpp"
#include "gradclip/cuda.hpp"

namespace gradclip::cuda {

// Throws std::invalid_argument unless the kernels take every view.
void check_views(std::span<const View> views);

// Like the public `measure`, but `workspace` and `parts` must be zeroed already, which saves their
// fills. With `flags_only`, only the flags for NaN and inf are added to `total`.
void measure(const Queue& queue, std::span<const View> views, double order, std::int64_t* workspace,
             std::int64_t* total, double* parts, bool flags_only);

void scale_by(const Queue& queue, std::span<const View> views, const Factor& factor);

// A view that is not empty, and its rows.
struct RowView {
  View view;
  Rows rows;
};

// The zeroed words of scratch that `row_squares` needs. Only rows above 1 MiB need any.
std::int64_t row_scratch_words(std::span<const RowView> views);

void row_squares(const Queue& queue, std::span<const RowView> views, std::int64_t* scratch,
                 double* sums);
void scale_rows(const Queue& queue, std::span<const RowView> views, const double* factors);

// These two keep the budget of a clip during the backward pass. Each is one launch.
void admit(const Queue& queue, const Admit& kernel);
void learn_shares(const Queue& queue, const Budget& budget);

}  // namespace gradclip::cuda
