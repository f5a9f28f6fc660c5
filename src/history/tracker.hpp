// Counts steps and skips, warns, and feeds the log, without making the host wait for a device.
#pragma once

#include <deque>
#include <optional>
#include <set>

#include "history/report.hpp"
#include "history/step_log.hpp"

namespace gradclip {

class StepTracker {
 public:
  struct Counts {
    std::int64_t skips_in_a_row = 0;
    std::int64_t skipped = 0;
    std::int64_t clipped = 0;
    double largest_norm = 0;
    int idle_steps = 0;
  };

  // `max_skips` may be 0, for no limit.
  StepTracker(const std::filesystem::path& log, std::string name, std::int64_t max_skips);

  // With `again`, the report takes the last one's place: it is of the same step.
  void add(std::shared_ptr<ReportSource> report, bool again, bool logged);
  // Takes in the reports that have arrived; with `wait`, all.
  void settle(bool wait);
  // Throws std::runtime_error, once, if too many steps were skipped, or a device found an error.
  void raise_if_stuck();

  // Each `topic` is warned of once.
  void warn(const std::string& topic, const std::string& message);
  std::vector<std::string> take_warnings();

  [[nodiscard]] bool has_log() const { return log_.has_value(); }
  [[nodiscard]] bool has_news() const { return !warnings_.empty() || !error_.empty(); }

  std::int64_t steps = 0;
  Counts counts;

 private:
  struct Unread {
    std::shared_ptr<ReportSource> report;
    bool again;
    bool logged;
  };
  [[nodiscard]] bool may_be_stuck(std::size_t unread) const;
  void take_in(const Unread& entry);

  std::optional<StepLog> log_;
  std::string name_;
  std::int64_t max_skips_;
  std::deque<Unread> unread_;
  Counts before_last_;
  std::string error_;
  std::set<std::string> topics_;
  std::vector<std::string> warnings_;
};

}  // namespace gradclip
