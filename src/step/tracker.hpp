// Counts steps and skips, warns, and feeds the log, without making the host wait for a device.
#pragma once

#include <deque>
#include <optional>

#include "log/step_log.hpp"
#include "step/report.hpp"
#include "step/warnings.hpp"

namespace gradclip {

// The latest steps in a row whose norms were nearly equal.
struct NormPlateau {
  double first = 0;
  double last = 0;
  int steps = 0;
  bool rose = false;
  bool fell = false;
};

struct StepCounts {
  std::int64_t steps = 0;
  std::int64_t skips_in_a_row = 0;
  std::int64_t skipped = 0;
  std::int64_t clipped = 0;
  double largest_norm = 0;  // It covers the steps since `restart_largest_norm`.
  bool last_clipped = false;
  int idle_steps = 0;
  NormPlateau plateau;
};

// The log line and the error that one step has already produced. An open step may be announced
// several times.
struct Announced {
  std::string log_line;
  bool has_raised = false;
};

class StepTracker {
 public:
  struct Entry {
    std::shared_ptr<ReportSource> report;
    std::optional<std::string> log_name;  // It is set if this rank logs the step.
    std::shared_ptr<Announced> announced;
  };
  struct Preview {
    bool waits = false;
    bool logs = false;
  };

  // `max_skips` may be 0, for no limit.
  StepTracker(const std::filesystem::path& log, std::int64_t max_skips);

  // Takes a step that has ended. It is counted and logged once its report has arrived.
  void add(Entry entry);
  // Counts and logs the steps whose reports have arrived. With `wait`, it waits for all reports.
  void settle(bool wait);
  // Gives the warnings and the error of a step that is still open, if its report has arrived.
  void preview(const Entry& open, Preview options);
  // Returns the counts as they would be after this step.
  [[nodiscard]] StepCounts counts_with(const StepRecord& step) const;

  void resume(std::int64_t saved_steps, std::int64_t skips_in_a_row);
  void restart_largest_norm(std::int64_t after_step);

  // Queues a warning, unless there has already been one on this topic.
  void warn(const std::string& topic, const std::string& message);
  std::vector<std::string> take_warnings();
  [[nodiscard]] const std::shared_ptr<Warnings>& warnings() const { return warnings_; }
  // Throws std::runtime_error, once, if too many steps were skipped, or a device found an error.
  void raise_deferred_error();

  [[nodiscard]] bool has_log() const { return log_.has_value(); }
  // Closes the log's file, and waits until it is stored. The next line opens it again.
  void close_log();

  std::int64_t steps = 0;  // The number of steps that have ended.
  StepCounts counts;       // These cover the ended steps whose reports have been read.

 private:
  void announce(const Entry& entry, const StepCounts& after);
  void warn_of_setup(const StepCounts& after);
  void write_line(const Entry& entry);

  std::shared_ptr<Warnings> warnings_ = std::make_shared<Warnings>();
  std::optional<StepLog> log_;
  std::int64_t max_skips_;
  std::deque<Entry> unread_;
  std::int64_t largest_norm_after_ = 0;
  std::string error_;
};

}  // namespace gradclip
