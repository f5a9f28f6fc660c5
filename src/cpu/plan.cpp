#include "cpu/plan.hpp"

#include <pthread.h>

#include "core/formats.hpp"

namespace gradclip::cpu {
namespace {

constexpr std::int64_t kGrain = 256;
constexpr std::int64_t kLeastTask = std::int64_t{1} << 18;
constexpr std::int64_t kMostTasks = 512;

// OpenMP's threads do not survive a fork, and a child that waits for them hangs.
bool forked = false;
[[maybe_unused]] const int kWatching = pthread_atfork(nullptr, nullptr, [] { forked = true; });

std::int64_t round_up(std::int64_t bytes) { return (bytes + kGrain - 1) / kGrain * kGrain; }

}  // namespace

Plan::Plan(std::span<const View> views) : views_(views), starts_(views.size() + 1) {
  for (std::size_t i = 0; i < views.size(); ++i) {
    starts_[i + 1] = starts_[i] + round_up(views[i].size * size_of(views[i].dtype));
  }
  task_bytes_ = std::max(kLeastTask, round_up(starts_.back() / kMostTasks));
  tasks_ = (starts_.back() + task_bytes_ - 1) / task_bytes_;
}

bool Plan::is_parallel() const { return tasks_ > 1 && !forked; }

void transfer(const View& view, std::int64_t begin, std::int64_t end, char* buffer, bool back) {
  with_format(view.dtype, [&]<class F>(F) {
    constexpr std::int64_t kWidth = sizeof(typename F::Bits);
    const auto copy = [&](char* strided, std::int64_t bytes) {
      std::memcpy(back ? strided : buffer, back ? buffer : strided, bytes);
      buffer += bytes;
    };
    for_runs(view, begin, end, [&](std::int64_t offset, std::int64_t count, std::int64_t step) {
      char* run = static_cast<char*>(view.data) + offset * kWidth;
      if (step == 1) return copy(run, count * kWidth);
      for (std::int64_t i = 0; i < count; ++i) copy(run + i * step * kWidth, kWidth);
    });
  });
}

}  // namespace gradclip::cpu
