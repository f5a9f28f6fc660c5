// The launch plan: a table of tensors, cut into tiles that the blocks of one grid share out.
#pragma once

#include <cstdint>

#include "cuda/words.hpp"

namespace gradclip::cuda {

// Tuning constants.
inline constexpr int kThreads = 256;
inline constexpr int kWarpSize = 32;
// The 16-byte loads that a thread has in flight. The norm takes more than the other kernels, since
// it pays a fixed cost for each batch and has no stores that would keep the memory busy meanwhile.
inline constexpr int kLoads = 4;
inline constexpr int kNormLoads = 8;
// Three blocks leave each thread 80 registers. From sm_120 on, shared memory holds only two.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1200
inline constexpr int kBlocksPerProcessor = 2;
#else
inline constexpr int kBlocksPerProcessor = 3;
#endif
inline constexpr int kTableSize = 1280;  // Keeps a kernel's arguments under the 32 KB limit.

// A tile is what a block loads at once. Each warp takes one contiguous stretch of the tile, so a
// thread's elements come from few rows of a matrix, and tend to have similar magnitudes.
template <int Loads>
inline constexpr std::int64_t kTileBytes = std::int64_t{16} * Loads* kThreads;

// Calls `body(i)` once for each i below `count`, over all threads of the grid.
template <class Block, class Body>
GRADCLIP_SHARED void for_each_index(Block& block, std::int64_t count, Body body) {
  block.each([&](int thread) {
    const std::int64_t step = std::int64_t{block.count} * kThreads;
    for (std::int64_t i = block.index * kThreads + thread; i < count; i += step) body(i);
  });
}

struct Entry {
  std::uintptr_t begin;
  std::uintptr_t end;
  std::uint32_t first_tile;  // Tiles start at the multiple of 16 at or below `begin`.
  std::uint32_t slot : 30;
  std::uint32_t dtype : 2;
};

// The table is passed as a kernel argument, so a captured graph keeps its own copy.
struct Table {
  std::uint32_t count;
  std::uint32_t tiles;
  Entry entries[kTableSize];
};

// The index of the entry that holds this tile.
template <class AnyTable>
GRADCLIP_SHARED std::uint32_t entry_of_tile(const AnyTable& table, std::uint32_t tile) {
  std::uint32_t index = 0;
  for (std::uint32_t above = table.count; above - index > 1;) {
    const std::uint32_t middle = (index + above) / 2;
    if (table.entries[middle].first_tile <= tile) {
      index = middle;
    } else {
      above = middle;
    }
  }
  return index;
}

// The tiles that one block has left to do.
class TileRange {
 public:
  GRADCLIP_SHARED TileRange(const Table& table, int block, int blocks)
      : table_(table),
        tile_(static_cast<std::uint32_t>(std::uint64_t{table.tiles} * block / blocks)),
        stop_(static_cast<std::uint32_t>(std::uint64_t{table.tiles} * (block + 1) / blocks)),
        index_(entry_of_tile(table, tile_)) {}

  [[nodiscard]] GRADCLIP_SHARED bool done() const { return tile_ == stop_; }
  [[nodiscard]] GRADCLIP_SHARED const Entry& entry() const { return table_.entries[index_]; }

  // Calls `body(format, address)` with this thread's first address in each tile of this entry.
  // Either all threads of a warp call it for a tile, or none does.
  template <int Loads, class Body>
  GRADCLIP_SHARED void for_tiles(int thread, Body body) const {
    with_kernel_format(static_cast<DType>(entry().dtype),
                       [&]<class F>(F) { walk<F, Loads>(thread, body); });
  }

  GRADCLIP_SHARED void next_entry() {
    tile_ = entry_stop();
    ++index_;
  }

 private:
  [[nodiscard]] GRADCLIP_SHARED std::uint32_t entry_stop() const {
    return index_ + 1 < table_.count ? smaller(stop_, table_.entries[index_ + 1].first_tile)
                                     : stop_;
  }

  template <class F, int Loads, class Body>
  GRADCLIP_SHARED void walk(int thread, Body& body) const {
    constexpr std::uintptr_t kWarpBytes = std::uintptr_t{16} * Loads * kWarpSize;
    const std::uintptr_t base = entry().begin / 16 * 16;
    const std::uintptr_t stop =
        smaller(entry().end, base + (entry_stop() - entry().first_tile) * kTileBytes<Loads>);
    const std::uintptr_t warp_start = base + (tile_ - entry().first_tile) * kTileBytes<Loads> +
                                      static_cast<unsigned>(thread) / kWarpSize * kWarpBytes;
    // The lane's offset is on both sides of the comparison, so a warp leaves the loop together.
    const std::uintptr_t lane = 16 * (static_cast<unsigned>(thread) % kWarpSize);
    for (std::uintptr_t at = warp_start + lane; at < stop + lane; at += kTileBytes<Loads>) {
      body(F{}, at);
    }
  }

  const Table& table_;
  std::uint32_t tile_;
  std::uint32_t stop_;
  std::uint32_t index_;
};

// One thread's share of a tile, in registers.
template <class F, int Loads>
class Batch {
 public:
  using Bits = typename F::Bits;
  static constexpr int kPerWord = 32 / F::kWidth;
  static constexpr int kWords = 4 * Loads;
  static constexpr int kSize = kPerWord * kWords;

  // Elements outside the entry read as `pad`.
  GRADCLIP_SHARED Batch(const Entry& entry, std::uintptr_t address, Bits pad)
      : entry_(entry), address_(address) {
    if (inside(0, Loads - 1)) {  // With no branch between the loads, all are in flight at once.
      GRADCLIP_UNROLL
      for (int load = 0; load < Loads; ++load) vectors_[load] = read<Vector>(vector_at(load));
      return;
    }
    // Only an entry's first and last vectors can lie partly outside it.
    const std::uint32_t padding = F::kWidth == 16 ? pad * 0x10001U : pad;
    const Vector last = read_elements(entry.end / 16 * 16, pad);
    GRADCLIP_UNROLL
    for (int load = 0; load < Loads; ++load) {
      if (inside(load, load)) {
        vectors_[load] = read<Vector>(vector_at(load));
      } else if (vector_at(load) < entry.end) {
        vectors_[load] = last;
      } else {
        vectors_[load] = {padding, padding, padding, padding};
      }
    }
    if (address < entry.begin) vectors_[0] = read_elements(address, pad);
  }

  [[nodiscard]] GRADCLIP_SHARED std::uint32_t word(int i) const {
    return vectors_[i / 4].words[i % 4];
  }
  GRADCLIP_SHARED void set_word(int i, std::uint32_t word) { vectors_[i / 4].words[i % 4] = word; }
  [[nodiscard]] GRADCLIP_SHARED Bits get(int i) const {
    return static_cast<Bits>(word(i / kPerWord) >> shift(i));
  }

  // Reads the batch again, one vector at a time, and calls `body(bits)` for each element. Elements
  // outside the entry read as zero. This loop is not unrolled, so it cannot index the registers.
  template <class Body>
  GRADCLIP_SHARED void reread(Body body) const {
    GRADCLIP_NO_UNROLL
    for (int load = 0; load < Loads; ++load) {
      const Vector vector =
          inside(load, load) ? read<Vector>(vector_at(load)) : read_elements(vector_at(load), 0);
      GRADCLIP_UNROLL
      for (int i = 0; i < kPerVector; ++i) {
        body(static_cast<Bits>(vector.words[i / kPerWord] >> shift(i)));
      }
    }
  }

  GRADCLIP_SHARED void store() const {
    GRADCLIP_UNROLL
    for (int load = 0; load < Loads; ++load) {
      if (inside(load, load)) {
        write(vector_at(load), vectors_[load]);
        continue;
      }
      GRADCLIP_UNROLL
      for (int i = load * kPerVector; i < (load + 1) * kPerVector; ++i) {
        if (holds(element_at(i))) write(element_at(i), get(i));
      }
    }
  }

 private:
  static constexpr int kPerVector = 4 * kPerWord;

  static GRADCLIP_SHARED int shift(int i) { return i % kPerWord * F::kWidth; }
  [[nodiscard]] GRADCLIP_SHARED std::uintptr_t vector_at(int load) const {
    return address_ + std::uintptr_t{16} * kWarpSize * load;
  }
  [[nodiscard]] GRADCLIP_SHARED std::uintptr_t element_at(int i) const {
    return vector_at(i / kPerVector) + i % kPerVector * sizeof(Bits);
  }
  [[nodiscard]] GRADCLIP_SHARED bool inside(int first, int last) const {
    return vector_at(first) >= entry_.begin && vector_at(last) < entry_.end / 16 * 16;
  }
  [[nodiscard]] GRADCLIP_SHARED bool holds(std::uintptr_t address) const {
    return address >= entry_.begin && address < entry_.end;
  }

  // Reads a vector element by element, with `pad` for those outside the entry.
  [[nodiscard]] GRADCLIP_SHARED Vector read_elements(std::uintptr_t address, Bits pad) const {
    Vector vector{};
    GRADCLIP_UNROLL
    for (int i = 0; i < kPerVector; ++i, address += sizeof(Bits)) {
      const std::uint32_t bits = holds(address) ? read<Bits>(address) : pad;
      vector.words[i / kPerWord] |= bits << shift(i);
    }
    return vector;
  }

  const Entry& entry_;
  std::uintptr_t address_;
  Vector vectors_[Loads];
};

}  // namespace gradclip::cuda
