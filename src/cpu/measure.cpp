// The measuring pass.
#include <cmath>
#include <optional>

#include "core/require.hpp"
#include "cpu/preview.hpp"
#include "cpu/tally.hpp"
#include "cpu/task_list.hpp"

namespace gradclip {
namespace {

// Integer atomics, not a lock, which a fork could leave held.
void merge_atomically(PartialNorm& total, const PartialNorm& mine, Reduce how) {
  for (int i = 0; i < PartialNorm::kWords; ++i) {
    std::int64_t& word = total.words[i];
    if (how == Reduce::sum) {
      if (mine.words[i] != 0) __atomic_fetch_add(&word, mine.words[i], __ATOMIC_RELAXED);
      continue;
    }
    std::int64_t seen = 0;
    while (seen < mine.words[i] &&
           !__atomic_compare_exchange_n(&word, &seen, mine.words[i], true, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED)) {
    }
  }
}

}  // namespace

PartialNorm measure(std::span<const View> views, const MeasureOptions& options) {
  return cpu::measure(views, options, /*preview=*/nullptr);
}

PartialNorm cpu::measure(std::span<const View> views, const MeasureOptions& options,
                         const Preview* preview) {
  const std::span<double> parts = options.parts;
  require(parts.empty() || parts.size() == views.size(), "parts needs one entry for each view");
  const Kernels& set = kernels();
  const TaskList work(views);
  const Reduce how = reduction(options.order);
  const auto join = [how](double a, double b) {
    return how == Reduce::sum || std::isnan(a + b) ? a + b : larger(a, b);
  };

  // A task that continues a view leaves that part here, to be joined in a fixed order.
  struct Continued {
    std::size_t index = 0;
    double part = 0;
  };
  std::vector<Continued> continued(parts.empty() ? 0 : work.tasks());
  std::ranges::fill(parts, 0);

  PartialNorm total;
  if (options.largest != nullptr) *options.largest = {};
  const MeasureOptions largest_options{.order = kInfinity};
  // Two kernels take turns on short pieces, or the memory would stand idle during the second.
  const std::int64_t piece_bytes = options.largest != nullptr ? 2 * kAhead : kPieceBytes;
  work.on_threads([&](auto tasks) {
    Tally tally(set, options);
    std::optional<Tally> largest_tally;
    if (options.largest != nullptr) largest_tally.emplace(set, largest_options);
    tasks([&](std::int64_t task) {
      work.slices(task, [&](std::size_t i, const Slice& slice) {
        double part = 0;
        const auto add = [&](const Piece& piece) {
          part = join(part, tally.add(slice.view, piece));
          if (largest_tally) largest_tally->add(slice.view, piece);
        };
        read_pieces(set, slice, preview,
                    [&](const Piece& piece) { for_pieces_of_run(piece, add, piece_bytes); });
        if (parts.empty()) return;
        if (slice.begin == 0) {
          parts[i] = part;
        } else {
          continued[task] = {i, part};
        }
      });
    });
    if (largest_tally) merge_atomically(*options.largest, largest_tally->total(), Reduce::max);
    if (work.is_parallel()) {
      merge_atomically(total, tally.total(), how);
    } else {
      total = tally.total();
    }
  });
  for (const auto& [index, part] : continued) parts[index] = join(parts[index], part);
  if (work.is_parallel()) carry(total.words.data() + PartialNorm::kLimbs, PartialNorm::kLimbCount);
  return total;
}

}  // namespace gradclip
