#include "cpu/task_list.hpp"

#include <pthread.h>

namespace gradclip::cpu {
namespace {

constexpr std::int64_t kGrain = 256;
constexpr std::int64_t kLeastTask = std::int64_t{1} << 18;
constexpr std::int64_t kMostTasks = 512;

// OpenMP's threads do not survive a fork, and a child that waits for them hangs.
bool forked = false;
[[maybe_unused]] const int kWatching = pthread_atfork(nullptr, nullptr, [] { forked = true; });

std::int64_t round_up(std::int64_t bytes) { return (bytes + kGrain - 1) & -kGrain; }

}  // namespace

TaskList::TaskList(std::span<const View> views, std::span<const Rows> rows)
    : views_(views), starts_(views.size() + 1) {
  bool strided = false;
  std::int64_t start = 0;
  for (std::size_t i = 0; i < views.size(); ++i) {
    start += round_up(views[i].size * size_of(views[i].dtype));
    starts_[i + 1] = start;
    strided = strided || !views[i].dims.empty();
  }
  task_bytes_ = std::max(kLeastTask, round_up(starts_.back() / kMostTasks));
  tasks_ = (starts_.back() + task_bytes_ - 1) / task_bytes_;
  if (!strided) return;
  simplified_.reserve(views.size());
  for (std::size_t i = 0; i < views.size(); ++i) {
    const std::int64_t count = rows.empty() || views[i].size == 0 ? 1 : rows[i].count;
    simplified_.push_back(simplifier_.simplify(views[i], views[i].size / count));
  }
  views_ = simplified_;
}

bool TaskList::is_parallel() const { return tasks_ > 1 && !forked; }

}  // namespace gradclip::cpu
