// Plans each pass, and runs its kernels on a device or on a simulated grid.
#include <algorithm>

#include "core/ieee_mode.hpp"
#include "core/require.hpp"
#include "cuda/launch.hpp"

namespace gradclip::cuda {
namespace {

struct SimulatedBlock {
  static constexpr std::int64_t kMost = 7;  // Few and odd, so that shares start within tensors.
  int index;
  int count;
  std::int64_t* shared;

  template <class Body>
  void each(Body body) const {
    for (int thread = 0; thread < kThreads; ++thread) body(thread);
  }
};

template <class Kernel>
void submit(const Queue& queue, const Kernel& kernel, std::int64_t most_blocks) {
  if (queue.device != Queue::kSimulated) return launch(queue, kernel, most_blocks);
  const IeeeMode mode;
  const auto count = static_cast<int>(std::min(most_blocks, SimulatedBlock::kMost));
  for (int index = 0; index < count; ++index) {
    std::vector<std::int64_t> shared(Kernel::kSharedWords, -1);  // A device does not zero it.
    SimulatedBlock block{index, count, shared.data()};
    kernel.run(block);
  }
}

// Fills the kernel's table with the views, and submits it whenever it is full.
template <class Kernel>
void submit_views(const Queue& queue, Kernel& kernel, std::span<const View> views,
                  bool slot_each = false) {
  require(std::ranges::all_of(views, supports),
          "the CUDA kernels take dense, aligned float32, bfloat16 and float16 views");
  Table& table = kernel.table;
  const auto flush = [&] {
    if (table.count != 0) submit(queue, kernel, table.tiles);
    table.count = table.tiles = 0;
  };
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i].size == 0) continue;
    Entry& entry = table.entries[table.count++];
    entry.begin = reinterpret_cast<std::uintptr_t>(views[i].data);
    entry.end = entry.begin + views[i].size * size_of(views[i].dtype);
    entry.first_tile = table.tiles;
    entry.slot = slot_each ? i : 0;
    entry.dtype = static_cast<std::uint32_t>(views[i].dtype);
    // 32 bits count the tiles of 64 TiB.
    table.tiles += (entry.end - entry.begin / 16 * 16 + kTileBytes - 1) / kTileBytes;
    if (table.count == kTableSize) flush();
  }
  flush();
}

void check_order(double order) {
  require(reduction(order) == Reduce::max || order == 1 || order == 2,
          "the CUDA kernels take orders 1, 2, inf and -inf");
}

}  // namespace

bool supports(const View& view) {
  return view.size == 0 || (view.dtype != DType::float64 && !view.complex && view.dims.empty() &&
                            reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype) == 0);
}

// NOLINTBEGIN(readability-non-const-parameter): the kernels write through these pointers.
void measure(const Queue& queue, std::span<const View> views, double order, std::int64_t* workspace,
             std::int64_t* total, double* parts) {
  const bool sum = reduction(order) == Reduce::sum;
  check_order(order);
  if (views.empty()) return;
  const auto read = [&](auto kernel) {
    kernel.slots = workspace;
    kernel.smallest = order < 0;
    submit_views(queue, kernel, views, parts != nullptr);
  };
  if (order == 1) read(Measure<1>{});
  if (order == 2) read(Measure<2>{});
  if (!sum) read(Measure<0>{});
  const std::int64_t slots = parts != nullptr ? std::ssize(views) : 1;
  submit(queue, Fold{workspace, slots, total, parts, sum}, (slots + kThreads - 1) / kThreads);
}

void finish(const Queue& queue, const std::int64_t* total, const Question& question,
            Outcome* outcome, float* rounded) {
  check_order(question.order);
  submit(queue, Finish{total, question, outcome, rounded}, 1);
}
// NOLINTEND(readability-non-const-parameter)

void scale(const Queue& queue, std::span<const View> views, const double* factor) {
  Scale kernel{{}, factor};
  submit_views(queue, kernel, views);
}

void clamp(const Queue& queue, std::span<const View> views, double limit) {
  if (limit == kInfinity) return;
  Clamp kernel{
      {}, limit_bits<Float32>(limit), limit_bits<BFloat16>(limit), limit_bits<Float16>(limit)};
  submit_views(queue, kernel, views);
}

}  // namespace gradclip::cuda
