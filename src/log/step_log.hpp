// Writes the step log: one JSON object a line, each with its version.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace gradclip {

// Others may write to the same file. No file stays open, so each line has reached the system when
// `append` returns.
class StepLog {
 public:
  // Makes the file and its folders. Throws std::system_error if it cannot, and
  // std::invalid_argument if the file holds only something else.
  explicit StepLog(const std::filesystem::path& path);

  // Adds the line in one write, on a line of its own. Throws std::system_error; a part that fitted
  // on a full disk then becomes spaces. The file is never made shorter.
  void append(const std::string& line);

  // As `append`. Spaces then take the place of the line that this object wrote last.
  void replace_last(const std::string& line);

 private:
  std::filesystem::path path_;
  bool waits_for_lock_ = true;
  std::int64_t blanks_end_ = 0;  // A line may follow those spaces directly.
  std::string last_line_;  // For `replace_last`: with its line end, and the offset after that.
  std::int64_t last_end_ = 0;
};

}  // namespace gradclip
