#include "log/step_log.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <sstream>
#include <system_error>
#include <thread>
#include <utility>

namespace gradclip {
namespace {

// A log has a step within this many bytes of its start. `gradclip report` looks as far.
constexpr std::int64_t kLogSearchBytes = 16 << 20;
constexpr int kLockWaitMilliseconds = 1000;

class LogFile {
 public:
  LogFile(const std::filesystem::path& path, int flags)
      : path_(path), descriptor_(::open(path.c_str(), flags | O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    check(descriptor_ >= 0);
  }
  ~LogFile() {
    ::flock(descriptor_, LOCK_UN);  // Closing would leave the lock with a child that was forked.
    ::close(descriptor_);
  }
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;

  // Returns false if another holds the lock all this time. A file system may have no locks.
  [[nodiscard]] bool lock(int milliseconds) const {
    while (::flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      if (milliseconds-- == 0) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return true;
  }

  // 0 for a device or a pipe, which is then never read.
  [[nodiscard]] std::int64_t size() const {
    struct stat status {};
    check(::fstat(descriptor_, &status) == 0);
    return S_ISREG(status.st_mode) ? status.st_size : 0;
  }

  [[nodiscard]] bool is_open_as(int descriptor) const {
    struct stat mine {};
    struct stat other {};
    return ::fstat(descriptor_, &mine) == 0 && ::fstat(descriptor, &other) == 0 &&
           S_ISREG(mine.st_mode) && mine.st_dev == other.st_dev && mine.st_ino == other.st_ino;
  }

  // Fewer bytes, where the file ends sooner.
  [[nodiscard]] std::string read(std::int64_t offset, std::int64_t count) const {
    if (count == 0) return "";
    std::string text(count, '\0');
    const ssize_t received = ::pread(descriptor_, text.data(), text.size(), offset);
    check(received >= 0);
    text.resize(received);
    return text;
  }

  void write(std::string_view text) const {
    while (!text.empty()) {
      const ssize_t written = ::write(descriptor_, text.data(), text.size());
      check(written > 0 || errno == EINTR);
      text.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }

  [[nodiscard]] std::int64_t offset() const { return ::lseek(descriptor_, 0, SEEK_CUR); }
  void seek(std::int64_t offset) const { check(::lseek(descriptor_, offset, SEEK_SET) >= 0); }

 private:
  void check(bool done) const {
    if (!done) throw std::system_error(errno, std::generic_category(), path_.string());
  }

  const std::filesystem::path& path_;
  int descriptor_;
};

// Writes spaces over `own`, if that is what lies at `offset`. To cut it off instead could take with
// it what another has just appended.
bool blank_out(const std::filesystem::path& path, std::int64_t offset, const std::string& own) {
  const LogFile file(path, 0);
  if (file.size() <= offset || file.read(offset, std::ssize(own)) != own) return false;
  file.seek(offset);
  file.write(std::string(own.size(), ' '));
  return true;
}

// Whether the text has a step in it, or is no more than a first step that a crash cut off.
bool is_log_text(std::string text, bool is_whole) {
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](const char* key) { return line.find(key) != std::string::npos; };
    if (has("\"version\"") && has("\"clipped\"") && has("\"skipped\"")) return true;
  }
  if (!is_whole) return false;
  std::erase_if(text, [](unsigned char character) { return character <= ' '; });
  const std::string_view start = R"({"version":1,"step":)";
  return start.starts_with(text.substr(0, start.size())) && text.find('}') == std::string::npos;
}

}  // namespace

StepLog::StepLog(const std::filesystem::path& path) : path_(std::filesystem::absolute(path)) {
  std::filesystem::create_directories(path_.parent_path());
  const LogFile file(path_, O_APPEND);
  bool is_own_output = false;
  for (const int output : {STDOUT_FILENO, STDERR_FILENO}) {
    if (!file.is_open_as(output)) continue;
    // After a shell's `>`, the program would print at an offset of its own, over the steps.
    ::fcntl(output, F_SETFL, ::fcntl(output, F_GETFL) | O_APPEND);
    is_own_output = true;
  }
  const auto begins_as_log = [&file](std::int64_t bytes) {
    return is_log_text(file.read(0, std::min(file.size(), bytes)), bytes >= file.size());
  };
  if (!is_own_output && !begins_as_log(1 << 16) && !begins_as_log(kLogSearchBytes)) {
    throw std::invalid_argument(path_.string() +
                                " exists and is not a gradclip log; choose another file");
  }
}

void StepLog::append(const std::string& line) {
  last_line_.clear();  // If this one fails, none is to be replaced.
  const LogFile file(path_, O_APPEND);
  // On NFS, appends from two hosts overwrite each other unless they hold a lock. Whoever keeps that
  // lock for long is no step log, and must not hold up every step.
  waits_for_lock_ = file.lock(waits_for_lock_ ? kLockWaitMilliseconds : 0);
  const std::int64_t size = file.size();
  const bool at_line_start = size == 0 || size == blanks_end_ || file.read(size - 1, 1) == "\n";
  const std::string text = (at_line_start ? "" : "\n") + line + "\n";
  try {
    file.write(text);
  } catch (const std::system_error&) {
    const std::int64_t end = file.offset();
    if (at_line_start && end > size && blank_out(path_, size, text.substr(0, end - size))) {
      blanks_end_ = end;
    }
    throw;
  }
  last_line_ = line + "\n";
  last_end_ = file.size() > 0 ? file.offset() : 0;
}

void StepLog::replace_last(const std::string& line) {
  std::string last = last_line_;
  const std::int64_t end = last_end_;
  append(line);
  const std::int64_t begin = end - std::ssize(last);
  if (last.empty() || begin < 0) return;
  // Before another step, the line end goes too, so that a log of steps alone has no empty line.
  const std::string next = LogFile(path_, 0).read(end, 1);
  if (next != "{" && next != " ") last.pop_back();
  blank_out(path_, begin, last);
}

}  // namespace gradclip
