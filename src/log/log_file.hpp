// The system calls on a step log's file. Each method throws std::system_error if its call fails.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace gradclip {

class LogFile {
 public:
  // Opens the file for appending, and creates it and its folders if need be.
  explicit LogFile(std::filesystem::path path);
  // Closes the file, and ignores any error. Call `close` to learn of one.
  ~LogFile();
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;

  // On a network file system this may upload the file, and may be the first to report a failed
  // write. It returns that error's number, or 0.
  int close() noexcept;

  // Returns false if another process holds the lock for all this time. On a file system without
  // locks, it returns true.
  [[nodiscard]] bool lock(int milliseconds) const noexcept;
  void unlock() const noexcept;

  // Returns false for a device or a pipe, which must not be read.
  [[nodiscard]] bool is_regular() const noexcept { return S_ISREG(opened_.st_mode); }
  // Returns 0 unless the file is regular.
  [[nodiscard]] std::int64_t size() const;
  // Returns the offset after the latest append.
  [[nodiscard]] std::int64_t offset() const noexcept;
  // Returns whether this is a regular file that is also open under that descriptor.
  [[nodiscard]] bool is_open_as(int descriptor) const noexcept;
  // Returns false once the file has been removed, renamed or replaced.
  [[nodiscard]] bool is_still_at_path() const noexcept;

  // Returns fewer bytes if the file ends sooner.
  [[nodiscard]] std::string read(std::int64_t offset, std::int64_t count) const;
  void append(std::string_view text) const;
  // Writes spaces over `text` if it lies at `offset`, and returns whether it did. Truncating the
  // file instead could remove what another process has just appended.
  bool blank_out(std::int64_t offset, const std::string& text);

 private:
  void write(int descriptor, std::string_view text) const;
  void check(bool has_succeeded) const;

  std::filesystem::path path_;
  struct stat opened_ {};  // The file's status when it was opened.
  int appender_ = -1;
  int overwriter_ = -1;  // Every write through `appender_` goes to the end, whatever its offset.
};

}  // namespace gradclip
