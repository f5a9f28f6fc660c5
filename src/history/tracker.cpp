#include "history/tracker.hpp"

#include <cmath>
#include <system_error>
#include <utility>

#include "history/json.hpp"

namespace gradclip {
namespace {

// Reports that may stay on a device. Any read stalls XLA, so there they are read in such batches.
constexpr std::size_t kMostUnread = 100;
constexpr int kIdleSteps = 10;

}  // namespace

StepTracker::StepTracker(const std::filesystem::path& log, std::string name, std::int64_t max_skips)
    : name_(std::move(name)), max_skips_(max_skips) {
  if (!log.empty()) log_.emplace(log);
}

void StepTracker::add(std::shared_ptr<ReportSource> report, bool again, bool logged) {
  if (!again) {
    ++steps;
  } else if (!unread_.empty()) {
    again = unread_.back().again;
    unread_.pop_back();
  }
  settle(false);
  settle(unread_.size() >= kMostUnread || may_be_stuck(unread_.size() + 1));
  unread_.push_back({std::move(report), again, logged});
  settle(may_be_stuck(unread_.size()));
}

// Ranks must raise in the same step, however far their devices lag. So the host waits wherever the
// steps that it has not read could complete a run of `max_skips`.
bool StepTracker::may_be_stuck(std::size_t unread) const {
  return max_skips_ > 0 && counts.skips_in_a_row + static_cast<std::int64_t>(unread) >= max_skips_;
}

void StepTracker::settle(bool wait) {
  while (!unread_.empty() && (wait || unread_.front().report->ready())) {
    const Unread entry = std::move(unread_.front());
    unread_.pop_front();
    take_in(entry);
  }
}

void StepTracker::take_in(const Unread& entry) {
  const StepRecord& step = entry.report->read();
  if (entry.again) counts = before_last_;
  before_last_ = counts;
  counts.skips_in_a_row = step.skipped() ? counts.skips_in_a_row + 1 : 0;
  counts.skipped += step.skipped() ? 1 : 0;
  counts.clipped += step.clipped() ? 1 : 0;
  if (std::isfinite(step.norm)) counts.largest_norm = std::max(counts.largest_norm, step.norm);
  counts.idle_steps = step.no_gradients && step.norm == 0 ? counts.idle_steps + 1 : 0;

  // Messages of one kind begin alike.
  for (const std::string& message : step.warnings) warn(message.substr(0, 24), message);
  if (!step.error.empty()) {
    error_ = "step " + std::to_string(step.step) + " was not taken: " + step.error;
  } else if (max_skips_ > 0 && counts.skips_in_a_row >= max_skips_) {
    error_ = std::to_string(counts.skips_in_a_row) +
             " steps in a row were skipped, the last because " + describe_skip(step) +
             ". max_skips= sets this count";
  } else if (step.skipped() && step.skip_reason != "overflow") {
    warn("skip", "gradclip skipped step " + std::to_string(step.step) + ", because " +
                     describe_skip(step) +
                     ". Later skips are not announced: see each report's skip_reason, or pass log= "
                     "and run `gradclip report`");
  }
  if (counts.idle_steps == kIdleSteps) {
    warn("idle", "gradclip has found no gradient for " + std::to_string(kIdleSteps) +
                     " steps, so nothing is clipped. Does the optimizer run during backward, or do "
                     "the gradients need grad_attr=?");
  }
  try {
    if (log_ && entry.logged) log_->write(log_json(step, name_), entry.again);
  } catch (const std::system_error& error) {
    warn("log", std::string("gradclip cannot write its step log (") + error.what() +
                    "). Training goes on, and so does the log once the file can be written again");
  }
}

void StepTracker::raise_if_stuck() {
  if (!error_.empty()) throw std::runtime_error(std::exchange(error_, ""));
}

void StepTracker::warn(const std::string& topic, const std::string& message) {
  if (topics_.insert(topic).second) warnings_.push_back(message);
}

std::vector<std::string> StepTracker::take_warnings() { return std::exchange(warnings_, {}); }

}  // namespace gradclip
