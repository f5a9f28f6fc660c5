// Plans the passes over whole tensors, and those over messages.
#include "cuda/passes.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "cuda/submit.hpp"

namespace gradclip::cuda {
namespace {

// Adds the views to the kernel's table, and submits the kernel whenever the table is full. The last
// views stay in the table.
template <class Kernel>
void add_views(const Queue& queue, Kernel& kernel, std::span<const View> views, bool slot_each) {
  check_views(views);
  Table& table = kernel.table;
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i].size == 0) continue;
    if (table.count == kTableSize) flush_table(queue, kernel);
    Entry& entry = table.entries[table.count++];
    entry.begin = reinterpret_cast<std::uintptr_t>(views[i].data);
    entry.end = entry.begin + views[i].size * size_of(views[i].dtype);
    entry.first_tile = table.tiles;
    entry.slot = slot_each ? i : 0;
    entry.dtype = static_cast<std::uint32_t>(views[i].dtype);
    // 32 bits count the tiles of 64 TiB.
    constexpr std::int64_t kBytes = kTileBytes<Kernel::kTileLoads>;
    table.tiles += (entry.end - entry.begin / 16 * 16 + kBytes - 1) / kBytes;
  }
}

template <class Kernel>
void submit_views(const Queue& queue, Kernel& kernel, std::span<const View> views) {
  add_views(queue, kernel, views, false);
  flush_table(queue, kernel);
}

void check_order(double order) {
  require(reduction(order) == Reduce::max || order == 1 || order == 2,
          "the CUDA kernels take only the norm orders 1, 2, inf and -inf");
}

template <class T>
void zero(const Queue& queue, T* memory, std::size_t count) {
  if (queue.device == kSimulatedDevice) {
    std::fill_n(memory, count, 0);
  } else {
    queue_zero(queue, memory, count * sizeof(T));
  }
}

// Zeroes the entry of each view that is not empty, with one fill for each run of such views.
void zero_parts(const Queue& queue, std::span<const View> views, double* parts) {
  std::size_t first = 0;
  for (std::size_t i = 0; i <= views.size(); ++i) {
    if (i < views.size() && views[i].size != 0) continue;
    if (i > first) zero(queue, parts + first, i - first);
    first = i + 1;
  }
}

}  // namespace

bool supports(const View& view) {
  return view.size == 0 || (view.dtype != DType::float64 && !view.complex && view.dims.empty() &&
                            reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype) == 0);
}

void check_views(std::span<const View> views) {
  require(std::ranges::all_of(views, supports),
          "the CUDA kernels take dense, aligned float32, bfloat16 and float16 views");
}

// NOLINTBEGIN(readability-non-const-parameter): the kernels write through these pointers.
void measure(const Queue& queue, std::span<const View> views, double order, std::int64_t* workspace,
             std::int64_t* total, double* parts, bool flags_only) {
  if (flags_only && parts == nullptr) order = kInfinity;  // The cheapest way to read everything.
  const bool sum = reduction(order) == Reduce::sum;
  check_order(order);
  if (views.empty()) return;
  const std::int64_t slots = parts != nullptr ? std::ssize(views) : 1;
  const auto read = [&](auto kernel) {
    kernel.fold = {workspace, slots, total, parts, sum, order < 0, flags_only};
    add_views(queue, kernel, views, parts != nullptr);
    kernel.is_last = true;
    flush_table(queue, kernel);
  };
  if (order == 1) read(Measure<1>{});
  if (order == 2) read(Measure<2>{});
  if (!sum) read(Measure<0>{});
}

void measure(const Queue& queue, std::span<const View> views, double order, std::int64_t* workspace,
             std::int64_t* total, double* parts) {
  check_order(order);
  check_views(views);
  if (views.empty()) return;
  // The memory may hold an earlier call's results, as it does when a graph is replayed.
  zero(queue, workspace, (parts != nullptr ? views.size() : 1) * kSlotWords);
  if (parts != nullptr) zero_parts(queue, views, parts);
  measure(queue, views, order, workspace, total, parts, /*flags_only=*/false);
}

void start_message(const Queue& queue, const Header& header, const float* loss_scale,
                   std::int64_t* words, std::int64_t size) {
  require(size >= Header::kWords, "a message is shorter than its header");
  StartMessage kernel{{}, loss_scale, words, size};
  std::ranges::copy(header.words, kernel.header);
  submit_items(queue, kernel, size);
}

void decide(const Queue& queue, const std::int64_t* message, const FixedLimits& limits,
            double loss_scale, const float* device_loss_scale, const DecisionPointers& out) {
  check_order(limits.order);
  require(limits.count >= 1 && limits.count <= FixedLimits::kMostGroups,
          "a device decides for 1 to 32 groups");
  submit(queue,
         Decide{message, message_words(limits.count), limits, loss_scale, device_loss_scale, out},
         1);
}

void finish(const Queue& queue, const std::int64_t* total, const Question& question,
            Outcome* outcome, float* rounded) {
  check_order(question.order);
  submit(queue, Finish{total, question, outcome, rounded}, 1);
}
// NOLINTEND(readability-non-const-parameter)

void admit(const Queue& queue, const Admit& kernel) { submit(queue, kernel, 1); }

void learn_shares(const Queue& queue, const Budget& budget) {
  submit(queue, LearnShares{budget}, 1);
}

void scale_by(const Queue& queue, std::span<const View> views, const Factor& factor) {
  if (factor.count == 0 && factor.known == 1 && factor.divisor == nullptr) return;
  Scale kernel{{}, factor};
  submit_views(queue, kernel, views);
}

void scale(const Queue& queue, std::span<const View> views, const double* factor) {
  scale_by(queue, views, {.on_device = factor, .count = 1});
}

void clamp(const Queue& queue, std::span<const View> views, double limit) {
  if (limit == kInfinity) return;
  Clamp kernel{
      {}, limit_bits<Float32>(limit), limit_bits<BFloat16>(limit), limit_bits<Float16>(limit)};
  submit_views(queue, kernel, views);
}

}  // namespace gradclip::cuda
