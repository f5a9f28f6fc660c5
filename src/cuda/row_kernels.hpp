// The kernels with one result or one factor for each row.
//
// A row is read in vectors of 16 bytes, counted from its own start. Short rows share a block, a few
// threads to each; a long row is cut into segments, one block to each. The order of a row's sum
// thus follows from its length and dtype alone, so replicas get the same bits at any address, on
// any GPU.
#pragma once

#include "cuda/square_sum.hpp"
#include "cuda/tiles.hpp"

namespace gradclip::cuda {

inline constexpr int kRowTableSize = 800;  // Keeps a kernel's arguments under the 32 KB limit.

// Consecutive rows of equal length. A tile is one segment of kThreads / 2^lane_shift rows.
struct RowEntry {
  std::uintptr_t begin;
  std::int64_t row_bytes;
  std::uint32_t rows;
  std::uint32_t first;  // The first row's position in the array of sums or factors.
  std::uint32_t first_tile;
  std::uint32_t segments;  // Of one row.
  std::uint32_t scratch;   // Where the rows' words start in RowSquares::scratch.
  DType dtype;
  std::uint8_t lane_shift;     // 2^lane_shift threads share a row.
  std::uint8_t segment_shift;  // A segment has 2^segment_shift bytes.
};

struct RowTable {
  std::uint32_t count;
  std::uint32_t tiles;
  RowEntry entries[kRowTableSize];
};

// One thread's share of a tile: every `lanes`-th vector of one segment of one row.
struct RowLane {
  GRADCLIP_SHARED RowLane(const RowEntry& entry, std::uint32_t tile, int thread)
      : lanes(1 << entry.lane_shift),
        lane(thread & (lanes - 1)),
        segment((tile - entry.first_tile) % entry.segments),
        row((std::int64_t{(tile - entry.first_tile) / entry.segments} * kThreads + thread) >>
            entry.lane_shift) {
    const std::uintptr_t start = entry.begin + row * entry.row_bytes;
    begin = start + (std::uintptr_t{segment} << entry.segment_shift) + std::uintptr_t{16} * lane;
    end = start + smaller(entry.row_bytes, (std::int64_t{segment} + 1) << entry.segment_shift);
  }

  // Calls `body(vector)` on each vector in turn, and with `Writes` stores it again. Elements past
  // the row's end read as zero.
  template <class F, bool Writes, class Body>
  GRADCLIP_SHARED void visit(Body body) const {
    const std::uintptr_t step = std::uintptr_t{16} * lanes;
    std::uintptr_t address = begin;
    for (; address % 16 == 0 && address + (kLoads - 1) * step + 16 <= end;
         address += kLoads * step) {
      Vector vectors[kLoads];
      GRADCLIP_UNROLL
      for (int i = 0; i < kLoads; ++i) vectors[i] = read<Vector>(address + i * step);
      GRADCLIP_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        body(vectors[i]);
        if (Writes) write(address + i * step, vectors[i]);
      }
    }
    for (; address < end; address += step) visit_one<F, Writes>(address, body);
  }

  template <class F, bool Writes, class Body>
  GRADCLIP_SHARED void visit_one(std::uintptr_t address, Body& body) const {
    using Bits = typename F::Bits;
    const bool whole = address % 16 == 0 && address + 16 <= end;
    Vector vector = whole ? read<Vector>(address) : Vector{};
    GRADCLIP_UNROLL
    for (int at = 0; at < 16; at += sizeof(Bits)) {
      if (whole || address + at >= end) break;
      vector.words[at / 4] |= std::uint32_t{read<Bits>(address + at)} << at % 4 * 8;
    }
    body(vector);
    if (!Writes) return;
    if (whole) return write(address, vector);
    GRADCLIP_UNROLL
    for (int at = 0; at < 16; at += sizeof(Bits)) {
      if (address + at >= end) break;
      write(address + at, static_cast<Bits>(vector.words[at / 4] >> at % 4 * 8));
    }
  }

  int lanes;
  int lane;
  std::uint32_t segment;
  std::int64_t row;  // In the entry's last tile, it may lie past the last row.
  std::uintptr_t begin;
  std::uintptr_t end;
};

struct RowSquares {
  static constexpr int kSharedWords = kThreads;
  RowTable table;
  double* sums;
  // Zeroed. For each row of several segments: a counter, then each segment's sum.
  std::int64_t* scratch;

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    for (std::uint32_t tile = block.index; tile < table.tiles; tile += block.count) {
      const RowEntry& entry = table.entries[entry_of_tile(table, tile)];
      block.each([&](int thread) {
        const RowLane mine(entry, tile, thread);
        if (mine.row >= entry.rows) return;
        block.shared[thread] = bits_as<std::int64_t>(sum_of(mine, entry.dtype));
      });
      block.each([&](int thread) {
        const RowLane mine(entry, tile, thread);
        if (mine.lane != 0 || mine.row >= entry.rows) return;
        double sum = 0;
        for (int i = 0; i < mine.lanes; ++i) sum += bits_as<double>(block.shared[thread + i]);
        deliver(entry, mine, sum);
      });
    }
  }

  static GRADCLIP_SHARED double sum_of(const RowLane& mine, DType dtype) {
    SquareSum sum;
    with_kernel_format(dtype, [&]<class F>(F) {
      mine.visit<F, false>([&](const Vector& vector) { sum.add<F>(vector); });
    });
    return sum.total();
  }

  // Whichever segment ends last adds up all of them, in their order in the row.
  GRADCLIP_SHARED void deliver(const RowEntry& entry, const RowLane& mine, double sum) const {
    if (entry.segments > 1) {
      std::int64_t* counter = scratch + entry.scratch + mine.row * (entry.segments + 1);
      volatile std::int64_t* segments = counter + 1;
      segments[mine.segment] = bits_as<std::int64_t>(sum);
      if (!arrives_last(*counter, entry.segments)) return;
      sum = 0;
      for (std::uint32_t i = 0; i < entry.segments; ++i) sum += bits_as<double>(+segments[i]);
    }
    sums[entry.first + mine.row] = sum;
  }
};

struct ScaleRows {
  static constexpr int kSharedWords = 1;
  RowTable table;
  const double* factors;

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    block.each([&](int thread) {
      for (std::uint32_t tile = block.index; tile < table.tiles; tile += block.count) {
        const RowEntry& entry = table.entries[entry_of_tile(table, tile)];
        const RowLane mine(entry, tile, thread);
        if (mine.row < entry.rows) scale(mine, entry.dtype, factors[entry.first + mine.row]);
      }
    });
  }

  static GRADCLIP_SHARED void scale(const RowLane& mine, DType dtype, double factor) {
    with_multiplier(factor, [&](auto multiply) {
      with_kernel_format(dtype, [&]<class F>(F format) {
        mine.visit<F, true>([&](Vector& vector) {
          GRADCLIP_UNROLL
          for (std::uint32_t& word : vector.words) word = multiply(format, word);
        });
      });
    });
  }
};

}  // namespace gradclip::cuda
