// The launch plan: a table of tensors, cut into tiles that the blocks of one grid share out.
#pragma once

#include <cstdint>

#include "cuda/words.hpp"

namespace gradclip::cuda {

// Tuning constants.
inline constexpr int kThreads = 256;
inline constexpr int kLoads = 4;  // 16-byte loads that a thread has in flight.
// Three blocks leave each thread 80 registers. From sm_120 on, shared memory holds only two.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1200
inline constexpr int kBlocksPerProcessor = 2;
#else
inline constexpr int kBlocksPerProcessor = 3;
#endif
inline constexpr int kTableSize = 1280;  // Keeps a kernel's arguments under the 32 KB limit.

inline constexpr std::int64_t kTileBytes = std::int64_t{16} * kLoads * kThreads;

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

// Travels as a kernel argument, so a captured graph keeps its own copy.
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
  template <class Body>
  GRADCLIP_SHARED void for_tiles(int thread, Body body) const {
    with_kernel_format(static_cast<DType>(entry().dtype),
                       [&]<class F>(F) { walk<F>(thread, body); });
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

  template <class F, class Body>
  GRADCLIP_SHARED void walk(int thread, Body& body) const {
    const std::uintptr_t base = entry().begin / 16 * 16 + std::uintptr_t{16} * thread;
    const std::uint32_t stop = entry_stop();
    for (std::uint32_t tile = tile_; tile < stop; ++tile) {
      const std::uintptr_t address = base + (tile - entry().first_tile) * kTileBytes;
      if (address < entry().end) body(F{}, address);
    }
  }

  const Table& table_;
  std::uint32_t tile_;
  std::uint32_t stop_;
  std::uint32_t index_;
};

// One thread's part of a tile, in registers.
template <class F>
class Batch {
 public:
  using Bits = typename F::Bits;
  static constexpr int kPerWord = 32 / F::kWidth;
  static constexpr int kWords = 4 * kLoads;
  static constexpr int kSize = kPerWord * kWords;

  // Elements outside the entry read as `pad`.
  GRADCLIP_SHARED Batch(const Entry& entry, std::uintptr_t address, Bits pad)
      : entry_(entry), address_(address) {
    if (inside(0, kLoads - 1)) {  // No branch between the loads, so that all are in flight at once.
      GRADCLIP_UNROLL
      for (int load = 0; load < kLoads; ++load) vectors_[load] = read<Vector>(vector_at(load));
      return;
    }
    GRADCLIP_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      if (inside(load, load)) {
        vectors_[load] = read<Vector>(vector_at(load));
        continue;
      }
      vectors_[load] = Vector{};
      GRADCLIP_UNROLL
      for (int i = load * kPerVector; i < (load + 1) * kPerVector; ++i) {
        set(i, holds(i) ? read<Bits>(element_at(i)) : pad);
      }
    }
  }

  [[nodiscard]] GRADCLIP_SHARED std::uint32_t word(int i) const {
    return vectors_[i / 4].words[i % 4];
  }
  GRADCLIP_SHARED void set_word(int i, std::uint32_t word) { vectors_[i / 4].words[i % 4] = word; }
  [[nodiscard]] GRADCLIP_SHARED Bits get(int i) const {
    return static_cast<Bits>(word(i / kPerWord) >> shift(i));
  }
  GRADCLIP_SHARED void set(int i, Bits bits) {
    std::uint32_t& target = vectors_[i / kPerVector].words[i / kPerWord % 4];
    constexpr std::uint32_t kMask = static_cast<Bits>(~Bits{0});
    target = (target & ~(kMask << shift(i))) | std::uint32_t{bits} << shift(i);
  }

  // Element i from memory again, for loops that are not unrolled: an index that is not a constant
  // would push the whole batch out of registers.
  [[nodiscard]] GRADCLIP_SHARED Bits reread(int i) const {
    return holds(i) ? read<Bits>(element_at(i)) : 0;
  }

  GRADCLIP_SHARED void store() const {
    GRADCLIP_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      if (inside(load, load)) {
        write(vector_at(load), vectors_[load]);
        continue;
      }
      GRADCLIP_UNROLL
      for (int i = load * kPerVector; i < (load + 1) * kPerVector; ++i) {
        if (holds(i)) write(element_at(i), get(i));
      }
    }
  }

 private:
  static constexpr int kPerVector = 4 * kPerWord;

  static GRADCLIP_SHARED int shift(int i) { return i % kPerWord * F::kWidth; }
  [[nodiscard]] GRADCLIP_SHARED std::uintptr_t vector_at(int load) const {
    return address_ + std::uintptr_t{16} * kThreads * load;
  }
  [[nodiscard]] GRADCLIP_SHARED std::uintptr_t element_at(int i) const {
    return vector_at(i / kPerVector) + i % kPerVector * sizeof(Bits);
  }
  [[nodiscard]] GRADCLIP_SHARED bool inside(int first, int last) const {
    return vector_at(first) >= entry_.begin && vector_at(last) + 16 <= entry_.end;
  }
  [[nodiscard]] GRADCLIP_SHARED bool holds(int i) const {
    return element_at(i) >= entry_.begin && element_at(i) < entry_.end;
  }

  const Entry& entry_;
  std::uintptr_t address_;
  Vector vectors_[kLoads];
};

}  // namespace gradclip::cuda
