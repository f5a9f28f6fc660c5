// The two small kernels that keep the budget of core/budget.hpp on a GPU. Each runs as one block.
#pragma once

#include "core/budget.hpp"
#include "cuda/tiles.hpp"

namespace gradclip::cuda {

// Adds one gradient's message to the step's partial norm, and computes the gradient's factor.
struct Admit {
  static constexpr int kSharedWords = message_words(1);
  Budget budget;
  Arrival arrival;
  const std::int64_t* message;
  std::int64_t* total;
  double* factor;  // A pair, as in DeviceDecision::factors. It may overlap the message.

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    for_each_index(block, kSharedWords, [&](std::int64_t i) {
      block.shared[i] = message[i];
      if (i >= Header::kWords) total[i - Header::kWords] += message[i];
    });
    block.each([&](int thread) {
      if (thread != 0) return;
      factor[0] = admit(budget, arrival, block.shared);
      factor[1] = 1;
    });
  }
};

struct LearnShares {
  static constexpr int kSharedWords = 1;
  Budget budget;

  template <class Block>
  GRADCLIP_SHARED void run(Block& block) const {
    for_each_index(block, budget.tensors,
                   [&](std::int64_t tensor) { learn_share(budget, tensor); });
    block.each([&](int thread) {
      if (thread == 0) finish_learning(budget);
    });
  }
};

}  // namespace gradclip::cuda
