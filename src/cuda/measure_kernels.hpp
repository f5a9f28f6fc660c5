// The kernel that takes a norm: it reads the tensors into slots, and then folds those into the
// total.
#pragma once

#include "cuda/exact_sum.hpp"

namespace gradclip::cuda {

// Adds the slots to the partial norm, and writes each slot's own sum or extreme to `parts`.
struct Fold {
  std::int64_t* slots;
  std::int64_t count;
  std::int64_t* total;
  double* parts;
  bool sum;
  bool smallest;
  bool flags_only;

  // `limbs` is kSlotLimbCount words of shared memory that only this thread uses.
  GRADCLIP_SHARED void add_slot(std::int64_t i, std::int64_t* limbs) const {
    // Other blocks wrote the slot, so the reads are volatile, which bypasses this processor's
    // cache. They go to registers with no store in between, so all are in flight at once.
    const volatile std::int64_t* written = slots + i * kSlotWords;
    std::int64_t slot[kSumWords];
    GRADCLIP_UNROLL
    for (int word = 0; word < kSumWords; ++word) slot[word] = written[word];
    double part = 0;
    if (sum) {
      carry(slot + kSlotLimbs, kSlotLimbCount);
      constexpr int kFirst = PartialNorm::kLimbs + PartialNorm::kUnitLimb - kSlotUnitLimb;
      GRADCLIP_UNROLL
      for (int limb = 0; limb < kSlotLimbCount; ++limb) {
        limbs[limb] = slot[kSlotLimbs + limb];
        if (!flags_only) combine(total[kFirst + limb], slot[kSlotLimbs + limb], true);
      }
      if (parts != nullptr) {
        const Wide value = estimate(limbs, kSlotLimbCount, kSlotUnitLimb);
        part = ldexp(value.value, value.exponent);
      }
    } else {
      if (!flags_only) combine(total[PartialNorm::kKey], slot[kSlotKey], false);
      part = magnitude_of(slot[kSlotKey], smallest);
    }
    const bool inf = slot[PartialNorm::kInf] != 0;
    const bool nan = slot[PartialNorm::kNan] != 0;
    combine(total[PartialNorm::kInf], inf ? 1 : 0, false);
    combine(total[PartialNorm::kNan], nan ? 1 : 0, false);
    if (inf) part = kInfinity;
    if (nan) part = NAN;
    if (parts != nullptr && part != 0) parts[i] = part;
  }
};

// Reads the tensors into slots. Power is 1 or 2, or 0 for the orders ±inf.
template <int Power>
struct Measure {
  static constexpr int kLanes = 8;  // Threads that share the joining of one word.
  static constexpr int kSharedWords = kSumWords * (kThreads + kLanes);
  static constexpr int kTileLoads = kNormLoads;
  Table table;
  Fold fold;
  bool is_last;  // Whether this is the last launch over these slots.

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    for (TileRange tiles(table, block.index, block.count); !tiles.done();) {
      const std::uint32_t slot = tiles.entry().slot;
      block.each([&](int thread) {
        for (int word = 0; word < kSumWords; ++word) block.shared[word * kThreads + thread] = 0;
        for (TileRange mine = tiles; !mine.done() && mine.entry().slot == slot; mine.next_entry()) {
          read_entry(mine, thread, Column(block.shared + thread));
        }
      });
      while (!tiles.done() && tiles.entry().slot == slot) tiles.next_entry();
      join_columns(block, fold.slots + std::int64_t{slot} * kSlotWords);
    }
    if (is_last) fold_if_all_are_done(block);
  }

  // The block that finishes last folds the slots, which saves a launch.
  template <class Block>
  GRADCLIP_SHARED void fold_if_all_are_done(Block& block) const {
    std::int64_t& is_last_block = block.shared[kSharedWords - 1];
    block.each([&](int thread) {
      if (thread == 0) is_last_block = arrives_last(fold.slots[kSumWords], block.count) ? 1 : 0;
    });
    block.each([&](int thread) {
      if (is_last_block == 0) return;
      std::int64_t* limbs = block.shared + thread * (kSlotLimbCount + 1);  // Odd, for the banks.
      for (std::int64_t i = thread; i < fold.count; i += kThreads) fold.add_slot(i, limbs);
    });
  }

  GRADCLIP_SHARED void read_entry(const TileRange& tiles, int thread, Column column) const {
    const Entry& entry = tiles.entry();
    tiles.for_tiles<kTileLoads>(thread, [&]<class F>(F, std::uintptr_t address) {
      if constexpr (Power == 0) {
        const auto first = read<typename F::Bits>(entry.begin);
        column.add_extreme(Batch<F, kTileLoads>(entry, address, first), fold.smallest);
      } else {
        column.template add_sum<Power>(Batch<F, kTileLoads>(entry, address, 0));
      }
    });
  }

  static GRADCLIP_SHARED std::int64_t join(std::int64_t a, std::int64_t b) {
    return Power == 0 ? larger(a, b) : a + b;
  }

  template <class Block>
  static GRADCLIP_SHARED void join_columns(Block& block, std::int64_t* slot) {
    std::int64_t* lanes = block.shared + kSumWords * kThreads;
    block.each([&](int thread) {
      if (thread >= kSumWords * kLanes) return;
      const std::int64_t* row = block.shared + thread / kLanes * kThreads;
      std::int64_t joined = 0;
      for (int i = thread % kLanes; i < kThreads; i += kLanes) joined = join(joined, row[i]);
      lanes[thread] = joined;
    });
    block.each([&](int word) {
      if (word >= kSumWords) return;
      std::int64_t joined = 0;
      for (int i = 0; i < kLanes; ++i) joined = join(joined, lanes[word * kLanes + i]);
      // Carrying once here keeps the slot far from overflow. The top limb only receives carries.
      const bool limb = Power != 0 && word >= kSlotLimbs && word + 1 < kSumWords;
      combine(slot[word], limb ? joined & kLimbMask : joined, Power != 0);
      if (limb) combine(slot[word + 1], joined >> 32, true);
    });
  }
};

}  // namespace gradclip::cuda
