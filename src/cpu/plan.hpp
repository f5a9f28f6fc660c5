// Shares a pass over many views among threads: their bytes, end to end, are cut into equal tasks.
#pragma once

#include <algorithm>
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
  void on_threads(Worker worker) const {
    if (!parallel()) {
      const IeeeMode mode;
      worker([&](auto body) {
        for (std::int64_t task = 0; task < tasks_; ++task) body(task);
      });
      return;
    }
#pragma omp parallel
    {
      const IeeeMode mode;
      worker([&](auto body) { share(body); });
    }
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
      const std::int64_t end =
          high < starts_[i + 1] ? (high - starts_[i]) / width : views_[i].size;
      if (begin < end) body(i, begin, end);
    }
  }

  // Calls `body` on every slice, last task first: what a measuring pass read last is in the cache.
  template <class Body>
  void backwards(Body body) const {
    on_threads([&](auto tasks) { tasks([&](std::int64_t t) { slices(tasks_ - 1 - t, body); }); });
  }

 private:
  template <class Body>
  void share(Body& body) const {
#pragma omp for schedule(dynamic) nowait
    for (std::int64_t task = 0; task < tasks_; ++task) body(task);
  }
  [[nodiscard]] bool parallel() const;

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
