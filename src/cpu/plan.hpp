// Shares a pass over many views among threads: their bytes, end to end, are cut into equal tasks.
#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>
#include <vector>

#include "core/ieee_mode.hpp"
#include "core/runs.hpp"
#include "cpu/table.hpp"
#include "gradclip/view.hpp"

namespace gradclip::cpu {

class Plan {
 public:
  explicit Plan(std::span<const View> views);

  [[nodiscard]] std::int64_t tasks() const { return tasks_; }

  // Runs `worker(tasks)` on each thread, where `tasks(body)` calls `body(task)` for that thread's
  // share. The cut does not depend on the number of threads. `worker` must not throw.
  template <class Worker>
  void on_threads(Worker worker, bool backwards = false) const {
    const bool parallel = is_parallel();
    std::vector<Cursor> cursors(parallel ? omp_get_max_threads() : 1);
    const auto run = [&](int thread) {
      const IeeeMode mode;
      worker([&](auto body) { share(cursors, thread, backwards, body); });
    };
    if (!parallel) return run(0);
#pragma omp parallel
    run(omp_get_thread_num());
  }

  // Calls `body(index, begin, end)` for each view's scalars in this task. Cuts fall on multiples
  // of 256 bytes within a view.
  template <class Body>
  void slices(std::int64_t task, Body body) const {
    const std::int64_t low = task * task_bytes_;
    const std::int64_t high = low + task_bytes_;
    std::size_t i = std::ranges::upper_bound(starts_, low) - starts_.begin() - 1;
    for (; i < views_.size() && starts_[i] < high; ++i) {
      const std::int64_t width = size_of(views_[i].dtype);
      const std::int64_t begin = low > starts_[i] ? (low - starts_[i]) / width : 0;
      const std::int64_t end = high < starts_[i + 1] ? (high - starts_[i]) / width : views_[i].size;
      if (begin < end) body(i, begin, end);
    }
  }

  // Calls `body` on every slice, last task first: what a measuring pass read last is in the cache.
  template <class Body>
  void backwards(Body body) const {
    on_threads([&](auto tasks) { tasks([&](std::int64_t task) { slices(task, body); }); }, true);
  }

 private:
  struct alignas(64) Cursor {
    std::atomic<std::int64_t> taken{0};
  };

  // A thread has the same range of tasks in every pass, so that they stay in its own cache. When it
  // is through, it helps the others.
  template <class Body>
  void share(std::span<Cursor> cursors, int thread, bool backwards, Body& body) const {
    const std::int64_t threads = std::ssize(cursors);
    for (std::int64_t turn = 0; turn < threads; ++turn) {
      const std::int64_t owner = (thread + turn) % threads;
      const std::int64_t first = tasks_ * owner / threads;
      const std::int64_t count = tasks_ * (owner + 1) / threads - first;
      std::atomic<std::int64_t>& taken = cursors[owner].taken;
      while (taken.load(std::memory_order_relaxed) < count) {
        const std::int64_t next = taken.fetch_add(1, std::memory_order_relaxed);
        if (next < count) body(first + (backwards ? count - 1 - next : next));
      }
    }
  }
  [[nodiscard]] bool is_parallel() const;

  std::span<const View> views_;
  std::vector<std::int64_t> starts_;  // Each view's first byte, and the end.
  std::int64_t task_bytes_;
  std::int64_t tasks_;
};

// Copies scalars [begin, end) of a strided view into a dense buffer, or back.
void transfer(const View& view, std::int64_t begin, std::int64_t end, char* buffer, bool back);

enum class Access : bool { read, write };

// Calls `body(data, bytes)` on scalars [begin, end) of a view, in dense pieces.
template <Access access, class Body>
void for_pieces(const View& view, std::int64_t begin, std::int64_t end, Body body) {
  const std::int64_t width = size_of(view.dtype);
  if (view.dims.empty()) {
    for (std::int64_t at = begin * width; at < end * width; at += kPieceBytes) {
      body(static_cast<char*>(view.data) + at, std::min(kPieceBytes, end * width - at));
    }
    return;
  }
  constexpr std::int64_t kScalars = 1024;
  alignas(64) char buffer[kScalars * sizeof(double)];
  for (std::int64_t at = begin; at < end; at += kScalars) {
    const std::int64_t stop = std::min(end, at + kScalars);
    transfer(view, at, stop, buffer, false);
    body(buffer, (stop - at) * width);
    if (access == Access::write) transfer(view, at, stop, buffer, true);
  }
}

template <class F>
typename F::Bits bits_at(const char* data) {
  typename F::Bits bits;
  std::memcpy(&bits, data, sizeof bits);
  return bits;
}

inline const FormatKernels& kernels_for(const Kernels& set, const View& view) {
  return set.formats[static_cast<int>(view.dtype)];
}

}  // namespace gradclip::cpu
