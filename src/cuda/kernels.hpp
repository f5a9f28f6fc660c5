// The kernels, as code that the host compiles too. Each is a struct of arguments whose `run` does
// one block's work. A Block offers `index`, `count`, `shared` memory, and `each(body)`, which runs
// `body(thread)` on all its threads and then waits for them.
#pragma once

#include "core/decide.hpp"
#include "cuda/exact_sum.hpp"

namespace gradclip::cuda {

// Integer atomics only: their order cannot change the result.
GRADCLIP_SHARED void combine(std::int64_t& target, std::int64_t value, bool sum) {
  if (value == 0) return;
#ifdef __CUDA_ARCH__
  auto* word = reinterpret_cast<unsigned long long*>(&target);
  sum ? atomicAdd(word, value) : atomicMax(word, value);
#else
  target = sum ? target + value : larger(target, value);
#endif
}

// Reads the tensors into slots. Power is 1 or 2, or 0 for the orders ±inf.
template <int Power>
struct Measure {
  static constexpr int kLanes = 8;  // Threads that share the joining of one word.
  static constexpr int kSharedWords = kSlotWords * (kThreads + kLanes);
  Table table;
  std::int64_t* slots;
  bool smallest;

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    for (Share share(table, block.index, block.count); !share.done();) {
      const std::uint32_t slot = share.entry().slot;
      block.each([&](int thread) {
        for (int word = 0; word < kSlotWords; ++word) block.shared[word * kThreads + thread] = 0;
        for (Share mine = share; !mine.done() && mine.entry().slot == slot; mine.next_entry()) {
          read_entry(mine, thread, Column(block.shared + thread));
        }
      });
      while (!share.done() && share.entry().slot == slot) share.next_entry();
      join_columns(block, slots + std::int64_t{slot} * kSlotWords);
    }
  }

  GRADCLIP_SHARED void read_entry(const Share& share, int thread, Column column) const {
    const Entry& entry = share.entry();
    share.for_tiles(thread, [&]<class F>(F, std::uintptr_t address) {
      if constexpr (Power == 0) {
        const auto first = Batch<F>::template read<typename F::Bits>(entry.begin);
        column.add_extreme(Batch<F>(entry, address, first), smallest);
      } else {
        column.template add_sum<F, Power>(Batch<F>(entry, address, 0));
      }
    });
  }

  static GRADCLIP_SHARED std::int64_t join(std::int64_t a, std::int64_t b) {
    return Power == 0 ? larger(a, b) : a + b;
  }

  template <class Block>
  static GRADCLIP_SHARED void join_columns(Block& block, std::int64_t* slot) {
    std::int64_t* lanes = block.shared + kSlotWords * kThreads;
    block.each([&](int thread) {
      if (thread >= kSlotWords * kLanes) return;
      const std::int64_t* row = block.shared + thread / kLanes * kThreads;
      std::int64_t joined = 0;
      for (int i = thread % kLanes; i < kThreads; i += kLanes) joined = join(joined, row[i]);
      lanes[thread] = joined;
    });
    block.each([&](int word) {
      if (word >= kSlotWords) return;
      std::int64_t joined = 0;
      for (int i = 0; i < kLanes; ++i) joined = join(joined, lanes[word * kLanes + i]);
      // Carrying once here keeps the slot far from overflow. The top limb only receives carries.
      const bool limb = Power != 0 && word >= kSlotLimbs && word + 1 < kSlotWords;
      combine(slot[word], limb ? joined & kLimbMask : joined, Power != 0);
      if (limb) combine(slot[word + 1], joined >> 32, true);
    });
  }
};

// Adds the slots to the partial norm, one thread a slot, and gives each slot's part.
struct Fold {
  static constexpr int kSharedWords = 1;
  std::int64_t* slots;
  std::int64_t count;
  std::int64_t* total;
  double* parts;
  bool sum;

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    block.each([&](int thread) {
      const std::int64_t step = std::int64_t{block.count} * kThreads;
      for (std::int64_t i = block.index * kThreads + thread; i < count; i += step) fold(i);
    });
  }

  GRADCLIP_SHARED void fold(std::int64_t i) const {
    std::int64_t* slot = slots + i * kSlotWords;
    double part = 0;
    if (sum) {
      std::int64_t* limbs = slot + kSlotLimbs;
      carry(limbs, kSlotLimbCount);
      constexpr int kFirst = PartialNorm::kLimbs + PartialNorm::kUnitLimb - kSlotUnitLimb;
      for (int limb = 0; limb < kSlotLimbCount; ++limb)
        combine(total[kFirst + limb], limbs[limb], true);
      const Wide value = estimate(limbs, kSlotLimbCount, kSlotUnitLimb);
      part = ldexp(value.value, value.exponent);
    } else {
      combine(total[PartialNorm::kKey], slot[kSlotKey], false);
      part = magnitude_of(slot[kSlotKey], false);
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

struct Finish {
  static constexpr int kSharedWords = PartialNorm::kWords;
  const std::int64_t* total;
  Question question;
  Outcome* outcome;
  float* rounded;

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    // Fetched by many threads at once: the one that decides would wait for each word in turn.
    block.each([&](int thread) {
      if (thread < PartialNorm::kWords) block.shared[thread] = total[thread];
    });
    block.each([&](int thread) {
      if (thread != 0) return;
      const Verdict verdict = decide(block.shared, question);
      *outcome = {verdict.norm, verdict.factor, verdict.nonfinite || verdict.refused ? 1.0 : 0.0};
      *rounded = verdict.rounded;
    });
  }
};

// Replaces each element by `change(format, bits)`. A batch that stays the same is not written.
template <class Block, class Change>
GRADCLIP_SHARED void update(const Table& table, Block& block, Change change) {
  block.each([&](int thread) {
    for (Share share(table, block.index, block.count); !share.done(); share.next_entry()) {
      share.for_tiles(thread, [&]<class F>(F format, std::uintptr_t address) {
        Batch<F> batch(share.entry(), address, 0);
        bool changed = false;
        GRADCLIP_UNROLL
        for (int i = 0; i < Batch<F>::kSize; ++i) {
          const typename F::Bits bits = change(format, batch.get(i));
          changed |= bits != batch.get(i);
          batch.set(i, bits);
        }
        if (changed) batch.store();
      });
    }
  });
}

struct Scale {
  static constexpr int kSharedWords = 1;
  Table table;
  const double* factor;

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    const double wide = *factor;
    if (wide == 1) return;
    if (!fits_float32(wide)) {
      return update(table, block,
                    [=]<class F>(F, auto bits) { return times_float64<F>(bits, wide); });
    }
    const auto narrow = static_cast<float>(wide);
    update(table, block,
           [=]<class F>(F, auto bits) { return F::encode(F::decode(bits) * narrow); });
  }
};

struct Clamp {
  static constexpr int kSharedWords = 1;
  Table table;
  std::uint32_t float32_limit;
  std::uint16_t bfloat16_limit;
  std::uint16_t float16_limit;

  [[nodiscard]] GRADCLIP_SHARED auto limit(Float32 /*format*/) const { return float32_limit; }
  [[nodiscard]] GRADCLIP_SHARED auto limit(BFloat16 /*format*/) const { return bfloat16_limit; }
  [[nodiscard]] GRADCLIP_SHARED auto limit(Float16 /*format*/) const { return float16_limit; }

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    update(table, block, [this]<class F>(F format, auto bits) {
      using Bits = typename F::Bits;
      const Bits abs = bits & F::kAbs;
      return abs > F::kInf ? bits
                           : static_cast<Bits>(bits ^ abs ^ smaller(abs, this->limit(format)));
    });
  }
};

}  // namespace gradclip::cuda
