// The kernels that rewrite whole tensors.
#pragma once

#include "cuda/tiles.hpp"

namespace gradclip::cuda {

// Replaces each 32-bit word by `change(format, word)`. A batch that stays the same is not written.
template <class Block, class Change>
GRADCLIP_SHARED void update(const Table& table, Block& block, Change change) {
  block.each([&](int thread) {
    for (TileRange tiles(table, block.index, block.count); !tiles.done(); tiles.next_entry()) {
      tiles.for_tiles<kLoads>(thread, [&]<class F>(F format, std::uintptr_t address) {
        Batch<F, kLoads> batch(tiles.entry(), address, 0);
        bool changed = false;
        GRADCLIP_UNROLL
        for (int i = 0; i < Batch<F, kLoads>::kWords; ++i) {
          const std::uint32_t word = change(format, batch.word(i));
          changed |= word != batch.word(i);
          batch.set_word(i, word);
        }
        if (changed) batch.store();
      });
    }
  });
}

// The factor is `known` times the `count` numbers at `on_device`. If `divisor` is set, the elements
// are divided by it instead, so that they get the bits that a fused optimizer would give them.
struct Factor {
  double known = 1;
  const double* on_device = nullptr;
  int count = 0;
  const float* divisor = nullptr;
  bool zero_clears = false;  // As in Scalar.
};

struct Scale {
  static constexpr int kSharedWords = 1;
  static constexpr int kTileLoads = kLoads;
  Table table;
  Factor factor;

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    if (factor.divisor != nullptr) return divide(block, *factor.divisor);
    double wide = factor.known;
    for (int i = 0; i < factor.count; ++i) wide *= factor.on_device[i];
    if (wide == 0 && factor.zero_clears) {
      return update(table, block, [](auto /*format*/, std::uint32_t /*word*/) { return 0U; });
    }
    with_multiplier(wide, [&](auto multiply) { update(table, block, multiply); });
  }

  template <class Block>
  GRADCLIP_SHARED void divide(Block& block, float divisor) const {
    if (divisor == 1) return;
    update(table, block, [divisor]<class F>(F, std::uint32_t word) {
      return map_elements<F>(word,
                             [divisor](auto bits) { return F::encode(F::decode(bits) / divisor); });
    });
  }
};

struct Clamp {
  static constexpr int kSharedWords = 1;
  static constexpr int kTileLoads = kLoads;
  Table table;
  std::uint32_t float32_limit;
  std::uint16_t bfloat16_limit;
  std::uint16_t float16_limit;

  [[nodiscard]] GRADCLIP_SHARED auto limit(Float32 /*format*/) const { return float32_limit; }
  [[nodiscard]] GRADCLIP_SHARED auto limit(BFloat16 /*format*/) const { return bfloat16_limit; }
  [[nodiscard]] GRADCLIP_SHARED auto limit(Float16 /*format*/) const { return float16_limit; }

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    update(table, block, [this]<class F>(F format, std::uint32_t word) {
      using Bits = typename F::Bits;
      return map_elements<F>(word, [most = this->limit(format)](Bits bits) {
        const Bits abs = bits & F::kAbs;
        return abs > F::kInf ? bits : static_cast<Bits>(bits ^ abs ^ smaller(abs, most));
      });
    });
  }
};

}  // namespace gradclip::cuda
