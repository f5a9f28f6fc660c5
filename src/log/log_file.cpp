#include "log/log_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <system_error>
#include <thread>
#include <utility>

namespace gradclip {
namespace {

bool is_same_file(const struct stat& first, const struct stat& second) {
  return first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace

LogFile::LogFile(std::filesystem::path path) : path_(std::move(path)) {
  std::filesystem::create_directories(path_.parent_path());
  appender_ = ::open(path_.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  check(appender_ >= 0 && ::fstat(appender_, &opened_) == 0);
}

LogFile::~LogFile() { close(); }

int LogFile::close() noexcept {
  int error = 0;
  for (const int descriptor : {std::exchange(overwriter_, -1), std::exchange(appender_, -1)}) {
    if (descriptor >= 0 && ::close(descriptor) != 0 && errno != EINTR) error = errno;
  }
  return error;
}

bool LogFile::lock(int milliseconds) const noexcept {
  while (::flock(appender_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (milliseconds-- == 0) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

void LogFile::unlock() const noexcept { ::flock(appender_, LOCK_UN); }

std::int64_t LogFile::size() const {
  struct stat status {};
  check(::fstat(appender_, &status) == 0);
  return is_regular() ? status.st_size : 0;
}

std::int64_t LogFile::offset() const noexcept { return ::lseek(appender_, 0, SEEK_CUR); }

bool LogFile::is_open_as(int descriptor) const noexcept {
  struct stat other {};
  return is_regular() && ::fstat(descriptor, &other) == 0 && is_same_file(opened_, other);
}

bool LogFile::is_still_at_path() const noexcept {
  struct stat at_path {};
  return ::stat(path_.c_str(), &at_path) == 0 && is_same_file(opened_, at_path);
}

std::string LogFile::read(std::int64_t offset, std::int64_t count) const {
  if (count == 0) return "";
  std::string text(count, '\0');
  const ssize_t received = ::pread(appender_, text.data(), text.size(), offset);
  check(received >= 0);
  text.resize(received);
  return text;
}

void LogFile::append(std::string_view text) const { write(appender_, text); }

bool LogFile::blank_out(std::int64_t offset, const std::string& text) {
  if (size() <= offset || read(offset, std::ssize(text)) != text) return false;
  if (overwriter_ < 0) overwriter_ = ::open(path_.c_str(), O_RDWR | O_CLOEXEC);
  check(overwriter_ >= 0);
  if (!is_open_as(overwriter_)) return false;  // Another file has just taken this one's place.
  check(::lseek(overwriter_, offset, SEEK_SET) >= 0);
  write(overwriter_, std::string(text.size(), ' '));
  return true;
}

void LogFile::write(int descriptor, std::string_view text) const {
  while (!text.empty()) {
    const ssize_t written = ::write(descriptor, text.data(), text.size());
    if (written < 0 && errno == EINTR) continue;
    check(written > 0);
    text.remove_prefix(written);
  }
}

void LogFile::check(bool has_succeeded) const {
  if (!has_succeeded) throw std::system_error(errno, std::generic_category(), path_.string());
}

}  // namespace gradclip
