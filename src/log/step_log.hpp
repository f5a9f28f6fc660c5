// Writes the step log, which has one JSON object on each line.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "log/log_file.hpp"
#include "step/warnings.hpp"

namespace gradclip {

// Each line has reached the operating system when `append` returns, so a killed process loses no
// line. Other processes may write to the same file, which is never made shorter.
//
// The file stays open between lines, because some mounts upload all of it whenever it is closed.
// But those mounts store nothing until then, and only then report a full quota. So another thread
// closes the file from time to time, and the next line opens it again.
//
// Training matters more than its log, so only the constructor throws. Later failures are warnings.
class StepLog {
 public:
  // Creates the file and its folders. Throws std::system_error if it cannot, and
  // std::invalid_argument if the file exists and is not a step log.
  StepLog(const std::filesystem::path& path, std::shared_ptr<Warnings> warnings);

  // Adds the text in one write, on a line of its own. If only a part of it fits on the disk, that
  // part is overwritten with spaces.
  void append(const std::string& line);
  // Appends the line, and then overwrites the line that this object wrote before with spaces.
  void replace_last(const std::string& line);
  // Closes the file, and waits until it is stored. A later line opens it again.
  void close();

 private:
  using Clock = std::chrono::steady_clock;
  struct BackgroundCloses;

  void write(const std::string& line, bool replaces_last);
  void open_file();
  void append_with_lock(const std::string& line);
  void blank_out_line(std::string line, std::int64_t end);
  void close_in_background();
  void warn_if_close_failed(int error);

  std::filesystem::path path_;
  std::shared_ptr<Warnings> warnings_;
  std::unique_ptr<LogFile> file_;  // It is null while the file is closed.
  std::shared_ptr<BackgroundCloses> closes_;
  Clock::time_point next_close_;
  Clock::duration close_interval_;

  bool has_written_ = false;
  bool waits_for_lock_ = true;
  std::int64_t blanks_end_ = 0;  // The end of a failed line's spaces, which the next line follows.
  std::string last_line_;        // The latest line with its line end, or empty if its write failed.
  std::int64_t last_end_ = 0;    // The offset after that line.
};

}  // namespace gradclip
