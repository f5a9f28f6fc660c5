#include "log/step_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <sstream>
#include <system_error>
#include <thread>
#include <utility>

namespace gradclip {
namespace {

// A log has a step within this many bytes of its start. `gradclip report` looks just as far.
constexpr std::int64_t kLogSearchBytes = 16 << 20;
constexpr int kLockWaitMilliseconds = 1000;
// The time between two closes begins short, so that a full quota shows early, and then doubles.
constexpr std::chrono::seconds kFirstCloseInterval{1};
constexpr std::chrono::seconds kLongestCloseInterval{300};

// Returns whether the text has a step in it. If the text is the whole file, it may also be empty,
// or be a first step that a crash has cut off.
bool is_log_text(std::string text, bool is_whole_file) {
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](const char* key) { return line.find(key) != std::string::npos; };
    if (has("\"version\"") && has("\"clipped\"") && has("\"skipped\"")) return true;
  }
  if (!is_whole_file) return false;
  std::erase_if(text, [](unsigned char character) { return character <= ' '; });
  const std::string_view start = R"({"version":1,"step":)";
  return start.starts_with(text.substr(0, start.size())) && text.find('}') == std::string::npos;
}

bool begins_as_log(const LogFile& file, std::int64_t bytes) {
  const std::int64_t size = file.size();
  return is_log_text(file.read(0, std::min(size, bytes)), /*is_whole_file=*/bytes >= size);
}

// Returns whether the file is also this program's standard output or error, and makes those append.
// After a shell's `>`, the program would otherwise print at an offset of its own, over the steps.
bool share_with_own_output(const LogFile& file) {
  bool is_own_output = false;
  for (const int output : {STDOUT_FILENO, STDERR_FILENO}) {
    if (!file.is_open_as(output)) continue;
    ::fcntl(output, F_SETFL, ::fcntl(output, F_GETFL) | O_APPEND);
    is_own_output = true;
  }
  return is_own_output;
}

}  // namespace

// The closing threads are detached and share only this, so that a forked child, which has none of
// them, can still destroy its copy of the log.
struct StepLog::BackgroundCloses {
  const pid_t process = ::getpid();
  std::atomic<int> running = 0;
  std::atomic<int> error = 0;
};

StepLog::StepLog(const std::filesystem::path& path, std::shared_ptr<Warnings> warnings)
    : path_(std::filesystem::absolute(path)),
      warnings_(std::move(warnings)),
      closes_(std::make_shared<BackgroundCloses>()),
      close_interval_(kFirstCloseInterval) {
  const LogFile file(path_);
  if (share_with_own_output(file)) return;
  if (!begins_as_log(file, 1 << 16) && !begins_as_log(file, kLogSearchBytes)) {
    throw std::invalid_argument(path_.string() +
                                " exists, and is not a gradclip log. Choose another file.");
  }
}

void StepLog::append(const std::string& line) { write(line, /*replaces_last=*/false); }

void StepLog::replace_last(const std::string& line) { write(line, /*replaces_last=*/true); }

void StepLog::write(const std::string& line, bool replaces_last) {
  warn_if_close_failed(closes_->error.exchange(0));
  std::string earlier_line = std::exchange(last_line_, "");
  const std::int64_t earlier_end = last_end_;
  try {
    open_file();
    append_with_lock(line);
    if (replaces_last) blank_out_line(std::move(earlier_line), earlier_end);
  } catch (const std::system_error& error) {
    warnings_->add("log write", std::string("gradclip cannot write its step log (") + error.what() +
                                    "). Training goes on, and so does the log once the file can "
                                    "be written again.");
  }
  // A mount that is still uploading is not given more to do.
  if (file_ && Clock::now() >= next_close_ && closes_->running == 0) {
    close_interval_ = std::min<Clock::duration>(2 * close_interval_, kLongestCloseInterval);
    close_in_background();
  }
}

// Makes `file_` the file that is now at the log's path.
void StepLog::open_file() {
  if (file_) {
    if (file_->is_still_at_path()) return;
    close_in_background();
  }
  const bool has_vanished = has_written_ && !std::filesystem::exists(path_);
  file_ = std::make_unique<LogFile>(path_);
  last_end_ = 0;
  next_close_ = Clock::now() + close_interval_;
  if (has_vanished) {
    warnings_->add("log vanished", "gradclip's step log " + path_.string() +
                                       " has been removed or moved. The log goes on in a new file "
                                       "at that path, without the earlier steps.");
  }
}

void StepLog::append_with_lock(const std::string& line) {
  // On NFS, appends from two hosts overwrite each other unless they hold a lock. A process that
  // keeps the lock for long is not a step log, and must not hold up every step.
  waits_for_lock_ = file_->lock(waits_for_lock_ ? kLockWaitMilliseconds : 0);
  const auto unlock = [](const LogFile* file) { file->unlock(); };
  const std::unique_ptr<const LogFile, decltype(unlock)> lock(file_.get(), unlock);

  const std::int64_t size = file_->size();
  const bool is_at_own_end = size == last_end_ || size == blanks_end_;
  const bool at_line_start = size == 0 || is_at_own_end || file_->read(size - 1, 1) == "\n";
  std::string text = line + "\n";
  if (!at_line_start) text = "\n" + text;
  try {
    file_->append(text);
  } catch (const std::system_error&) {
    const std::int64_t end = file_->offset();
    if (at_line_start && end > size && file_->blank_out(size, text.substr(0, end - size))) {
      blanks_end_ = end;
    }
    throw;
  }
  has_written_ = true;
  last_line_ = line + "\n";
  last_end_ = file_->is_regular() ? file_->offset() : 0;
}

// `line` includes its line end, and `end` is the offset after that.
void StepLog::blank_out_line(std::string line, std::int64_t end) {
  const std::int64_t begin = end - std::ssize(line);
  if (line.empty() || begin < 0) return;
  // If another step follows, the line end becomes a space too, so that a log which holds only steps
  // has no empty line.
  const std::string next = file_->read(end, 1);
  if (next != "{" && next != " ") line.pop_back();
  file_->blank_out(begin, line);
}

void StepLog::close_in_background() {
  const std::shared_ptr<LogFile> file = std::move(file_);
  const auto close_file = [file, closes = closes_] {
    if (const int error = file->close(); error != 0) closes->error = error;
    --closes->running;
  };
  ++closes_->running;
  try {
    std::thread(close_file).detach();
  } catch (const std::system_error&) {  // The process may start no more threads.
    close_file();
  }
}

void StepLog::close() {
  if (file_) warn_if_close_failed(std::exchange(file_, nullptr)->close());
  while (closes_->running > 0 && closes_->process == ::getpid()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  warn_if_close_failed(closes_->error.exchange(0));
}

void StepLog::warn_if_close_failed(int error) {
  if (error == 0) return;
  warnings_->add("log close", "gradclip cannot write its step log: closing " + path_.string() +
                                  " failed (" + std::generic_category().message(error) +
                                  "), so the file may lack recent steps. Training goes on, and so "
                                  "does the log once the file can be written again.");
}

}  // namespace gradclip
