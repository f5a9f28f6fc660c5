#include "history/step_log.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "history/json.hpp"

namespace gradclip {
namespace {

constexpr std::int64_t kLongestLine = 1 << 20;

class File {
 public:
  explicit File(const std::filesystem::path& path)
      : path_(path), number_(::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    check(number_ >= 0);
  }
  ~File() { ::close(number_); }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  // 0 for a device or a pipe, which is then never read or cut.
  [[nodiscard]] std::int64_t size() const {
    struct stat status {};
    check(::fstat(number_, &status) == 0);
    return S_ISREG(status.st_mode) ? status.st_size : 0;
  }

  [[nodiscard]] std::string read(std::int64_t begin, std::int64_t end) const {
    std::string text(end - begin, '\0');
    check(text.empty() || ::pread(number_, text.data(), text.size(), begin) == std::ssize(text));
    return text;
  }

  void append(std::string_view text) const {
    while (!text.empty()) {
      const ssize_t written = ::write(number_, text.data(), text.size());
      check(written > 0 || errno == EINTR);
      text.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }

  void cut_to(std::int64_t bytes) const {
    check(size() <= bytes || ::ftruncate(number_, bytes) == 0);
  }

 private:
  void check(bool done) const {
    if (!done) throw std::system_error(errno, std::generic_category(), path_.string());
  }

  const std::filesystem::path& path_;
  int number_;
};

// Ends a last line that lacks only its line end, and drops one that a crash cut off.
void mend(const File& file) {
  const std::int64_t size = file.size();
  if (size == 0 || file.read(size - 1, size) == "\n") return;
  const std::string tail = file.read(std::max<std::int64_t>(0, size - kLongestLine), size);
  const std::string last = tail.substr(tail.rfind('\n') + 1);
  is_json(last) ? file.append("\n") : file.cut_to(size - std::ssize(last));
}

}  // namespace

StepLog::StepLog(const std::filesystem::path& path) : path_(std::filesystem::absolute(path)) {
  std::filesystem::create_directories(path_.parent_path());
  const File file(path_);
  std::string start = file.read(0, std::min<std::int64_t>(file.size(), 4096));
  if (start.starts_with("\xef\xbb\xbf")) start.erase(0, 3);
  start.erase(0, start.find_first_not_of(" \t\r\n"));
  const std::string_view expected = "{\"version\"";
  if (!expected.starts_with(start.substr(0, expected.size()))) {
    throw std::invalid_argument(path_.string() +
                                " exists and is not a gradclip log; choose another file");
  }
}

void StepLog::write(const std::string& line, bool again) {
  const File file(path_);
  const std::int64_t end = std::exchange(last_end_, -1);
  if (file.size() != end) {
    mend(file);
  } else if (again) {
    file.cut_to(last_begin_);
  }
  last_begin_ = file.size();
  try {
    file.append(line + "\n");
  } catch (const std::system_error&) {
    file.cut_to(last_begin_);
    throw;
  }
  last_end_ = last_begin_ + std::ssize(line) + 1;
}

}  // namespace gradclip
