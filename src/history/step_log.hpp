// Writes the step log: one JSON object a line, each with its version.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace gradclip {

// No file stays open, so each line has reached the system when `write` returns.
class StepLog {
 public:
  // Makes the file and its folders. Throws std::system_error if it cannot, and
  // std::invalid_argument if the file holds something else.
  explicit StepLog(const std::filesystem::path& path);

  // With `again`, the line takes the place of the last one, if nobody has written since. Throws
  // std::system_error, and leaves no part of the line behind.
  void write(const std::string& line, bool again);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  std::int64_t last_begin_ = -1;
  std::int64_t last_end_ = -1;
};

}  // namespace gradclip
