#pragma once

#include "cpu/pieces.hpp"
#include "gradclip/cpu.hpp"

namespace gradclip::cpu {

void scale_piece(const Kernels& set, DType dtype, const Piece& piece, double factor);
void scale_slice(const Kernels& set, const Slice& slice, double factor);

// Throws std::invalid_argument unless the views divide into their rows, within an array of this
// many entries.
void check_rows(std::span<const View> views, std::span<const Rows> rows, std::int64_t entries);

// Returns a limit as the `clamp` kernel of this dtype takes it.
std::uint64_t limit_bits_for(DType dtype, double limit);

}  // namespace gradclip::cpu
