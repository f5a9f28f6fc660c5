// Shares a pass over many views among threads: their bytes, end to end, are cut into equal tasks.
#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <span>
#include <vector>

#include "core/ieee_mode.hpp"
#include "core/overlap.hpp"
#include "core/runs.hpp"
#include "cpu/pieces.hpp"
#include "gradclip/cpu.hpp"

namespace gradclip::cpu {

class TaskList {
 public:
  // Strided views are walked in memory order; given `rows`, one row after the other.
  explicit TaskList(std::span<const View> views, std::span<const Rows> rows = {});
  TaskList(const TaskList&) = delete;
  TaskList& operator=(const TaskList&) = delete;

  [[nodiscard]] bool is_parallel() const;
  [[nodiscard]] std::int64_t tasks() const { return tasks_; }

  // Runs `worker(tasks)` on each thread, where `tasks(body)` calls `body(task)` for that thread's
  // share. The cut does not depend on the number of threads. `worker` must not throw.
  template <class Worker>
  void on_threads(Worker worker, bool backwards = false) const {
    const auto run = [&](std::span<Cursor> cursors, int thread) {
      const IeeeMode mode;
      worker([&](auto body) { share(cursors, thread, backwards, body); });
    };
    if (!is_parallel()) {
      Cursor only;
      return run({&only, 1}, 0);
    }
    std::vector<Cursor> cursors(omp_get_max_threads());
#pragma omp parallel
    run(cursors, omp_get_thread_num());
  }

  // Calls `body(index, slice)` for each view's scalars in this task. Cuts fall on multiples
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
      if (begin < end) body(i, Slice{views_[i], begin, end, jump_from(i)});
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

  // The `Slice::jump` from view `i` to the view that is read about kAhead bytes later.
  [[nodiscard]] std::int64_t jump_from(std::size_t i) const {
    const auto bytes = static_cast<std::uint64_t>(views_[i].size * size_of(views_[i].dtype));
    const std::size_t later =
        i + std::clamp<std::size_t>(2 * kAhead >> std::bit_width(bytes), 1, 8);
    if (later >= views_.size() || views_[later].size == 0) return kAhead;
    const std::uint64_t turn = address(views_[i]) + bytes - std::min<std::uint64_t>(bytes, kAhead);
    return static_cast<std::int64_t>(address(views_[later]) - turn);
  }

  std::span<const View> views_;
  Simplifier simplifier_;
  std::vector<View> simplified_;      // Stands in for the caller's views, if any is strided.
  std::vector<std::int64_t> starts_;  // Each view's first byte, and the end.
  std::int64_t task_bytes_;
  std::int64_t tasks_;
};

}  // namespace gradclip::cpu
