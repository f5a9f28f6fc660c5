#include "step/tracker.hpp"

#include <cmath>
#include <sstream>
#include <utility>

#include "log/json.hpp"

namespace gradclip {
namespace {

// At most this many reports may stay on a device unread. Any read stalls XLA, so there the reports
// are read in batches of this size.
constexpr std::size_t kMostUnread = 100;
// After this many steps in a row without a gradient, the user is warned.
constexpr int kIdleSteps = 10;
// If something else clips first, the norm stays at its limit, give or take rounding. A sound norm
// varies by more, or drifts in one direction.
constexpr int kPinnedSteps = 5;
constexpr double kPinnedWidth = 1e-4;

NormPlateau extended(NormPlateau plateau, double norm) {
  if (!(std::fabs(norm - plateau.first) < kPinnedWidth * plateau.first)) {
    return {.first = norm, .last = norm, .steps = 1};
  }
  plateau.rose = plateau.rose || norm > plateau.last;
  plateau.fell = plateau.fell || norm < plateau.last;
  plateau.last = norm;
  plateau.steps = std::min(plateau.steps + 1, kPinnedSteps);
  return plateau;
}

}  // namespace

StepTracker::StepTracker(const std::filesystem::path& log, std::int64_t max_skips)
    : max_skips_(max_skips) {
  if (!log.empty()) log_.emplace(log, warnings_);
}

void StepTracker::add(Entry entry) {
  ++steps;
  unread_.push_back(std::move(entry));
}

void StepTracker::settle(bool wait) {
  while (!unread_.empty() && (wait || unread_.front().report->ready())) {
    const Entry entry = std::move(unread_.front());
    unread_.pop_front();
    counts = counts_with(entry.report->read());
    announce(entry, counts);
    write_line(entry);
  }
}

void StepTracker::preview(const Entry& open, Preview options) {
  // Ranks must raise in the same step, however far their devices lag. So the host waits wherever
  // the steps that it has not read could complete a run of `max_skips`.
  const auto may_be_stuck = [this] {
    return max_skips_ > 0 && counts.skips_in_a_row + std::ssize(unread_) + 1 >= max_skips_;
  };
  settle(/*wait=*/false);
  settle(options.waits || unread_.size() >= kMostUnread || may_be_stuck());
  if (!unread_.empty() || !(options.waits || may_be_stuck() || open.report->ready())) return;
  announce(open, counts_with(open.report->read()));
  if (options.logs) write_line(open);
}

StepCounts StepTracker::counts_with(const StepRecord& step) const {
  StepCounts next = counts;
  next.steps = step.step;
  if (step.skipped()) {
    ++next.skipped;
    ++next.skips_in_a_row;
  } else {
    next.skips_in_a_row = 0;
  }
  if (step.clipped()) ++next.clipped;
  next.last_clipped = step.clipped();
  if (step.no_gradients && step.norm == 0) {
    ++next.idle_steps;
  } else {
    next.idle_steps = 0;
  }
  if (std::isfinite(step.norm)) {
    if (step.step > largest_norm_after_) next.largest_norm = std::max(next.largest_norm, step.norm);
    next.plateau = extended(counts.plateau, step.norm);
  }
  return next;
}

// Gives the warnings, and records the error, that a step calls for.
void StepTracker::announce(const Entry& entry, const StepCounts& after) {
  const StepRecord& step = entry.report->read();
  const std::string hidden_origin = describe_hidden_origin(step);
  if (!hidden_origin.empty()) warn("origin", hidden_origin);
  std::string error;
  if (!step.error.empty()) {
    error = "Step " + std::to_string(step.step) + " was not taken: " + step.error;
  } else if (max_skips_ > 0 && after.skips_in_a_row >= max_skips_) {
    error = std::to_string(after.skips_in_a_row) +
            " steps in a row were skipped, the last because " + describe_skip(step) +
            ". max_skips= sets this count.";
  } else if (step.skipped() && step.skip_reason != "overflow") {
    warn("skip", "gradclip skipped step " + std::to_string(step.step) + ", because " +
                     describe_skip(step) +
                     ". Later skips are not announced: see each report's skip_reason, or pass log= "
                     "and run `gradclip report`.");
  }
  if (!error.empty() && !std::exchange(entry.announced->has_raised, true)) error_ = error;
  warn_of_setup(after);
}

// Warns if the latest steps suggest that the Clipper does not see the true gradients.
void StepTracker::warn_of_setup(const StepCounts& after) {
  if (after.idle_steps == kIdleSteps) {
    warn("idle", "gradclip has found no gradient for " + std::to_string(kIdleSteps) +
                     " steps, so nothing is clipped. Does the optimizer run during backward, or do "
                     "the gradients need grad_attr=?");
  }
  if (after.plateau.steps == kPinnedSteps && after.plateau.rose && after.plateau.fell) {
    warn("pinned", "gradclip finds the norm pinned at " +
                       (std::ostringstream() << after.plateau.first).str() +
                       ", so something else clips first, and the rule and the log see only clipped "
                       "norms. Remove that clip. If it is a trainer's, attach to the trainer.");
  }
}

// A step that was logged while it was open is not logged again, unless its line has changed.
void StepTracker::write_line(const Entry& entry) {
  if (!log_ || !entry.log_name) return;
  const std::string line = log_json(entry.report->read_with_fields(), *entry.log_name);
  const std::string earlier_line = std::exchange(entry.announced->log_line, line);
  if (line == earlier_line) return;
  if (earlier_line.empty()) {
    log_->append(line);
  } else {
    log_->replace_last(line);
  }
}

void StepTracker::close_log() {
  if (log_) log_->close();
}

void StepTracker::resume(std::int64_t saved_steps, std::int64_t skips_in_a_row) {
  settle(/*wait=*/true);
  steps = counts.steps = saved_steps;
  counts.skips_in_a_row = skips_in_a_row;
  largest_norm_after_ = 0;
}

void StepTracker::restart_largest_norm(std::int64_t after_step) {
  counts.largest_norm = 0;
  largest_norm_after_ = after_step;
}

void StepTracker::warn(const std::string& topic, const std::string& message) {
  warnings_->add(topic, message);
}

std::vector<std::string> StepTracker::take_warnings() { return warnings_->take(); }

void StepTracker::raise_deferred_error() {
  if (!error_.empty()) throw std::runtime_error(std::exchange(error_, ""));
}

}  // namespace gradclip
