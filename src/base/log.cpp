#include "src/base/log.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "src/base/text.hpp"

namespace madmux {
namespace {

bool stderr_is_journal() {
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat status {};
  return stream && ::fstat(STDERR_FILENO, &status) == 0 &&
         fmt::format("{}:{}", status.st_dev, status.st_ino) == stream;
}

void write_all(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(STDERR_FILENO, text.data(), text.size());
    if (written < 0 && errno != EINTR && errno != EAGAIN) return;
    pollfd writable{STDERR_FILENO, POLLOUT, 0};
    if (written < 0) ::poll(&writable, 1, -1);
    if (written > 0) text.remove_prefix(written);
  }
}

class LogWriter {
 public:
  LogWriter() {
    std::thread([this] { run(); }).detach();
  }

  void add(LogLevel level, std::string_view text) {
    const std::string line = format(level, text);
    const std::lock_guard lock(mutex_);
    if (pending_.size() > kPendingBytesMax) {
      ++lost_lines_;
    } else {
      pending_ += line;
    }
    changed_.notify_all();
  }

  void flush() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::seconds(1), [this] { return pending_.empty() && !writing_; });
  }

 private:
  static constexpr size_t kPendingBytesMax = 256 * 1024;

  std::string format(LogLevel level, std::string_view text) const {
    if (journal_) return fmt::format("<{}>{}\n", static_cast<int>(level), printable(text));
    const char* label = level == LogLevel::Error ? "error: " : level == LogLevel::Warning ? "warning: " : "";
    return fmt::format("{}: {}{}\n", program_invocation_short_name, label, printable(text));
  }

  [[noreturn]] void run() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [this] { return !pending_.empty(); });
      std::string text = std::exchange(pending_, {});
      if (const size_t lost = std::exchange(lost_lines_, 0)) {
        text += format(LogLevel::Warning, fmt::format("{} log lines were lost: nobody read stderr", lost));
      }
      writing_ = true;
      lock.unlock();
      write_all(text);
      lock.lock();
      writing_ = false;
      changed_.notify_all();
    }
  }

  const bool journal_ = stderr_is_journal();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string pending_;
  size_t lost_lines_ = 0;
  bool writing_ = false;
};

LogWriter& writer() {
  // Never destroyed: its thread may be stuck in a write when the process exits.
  static auto* const instance = new LogWriter;
  return *instance;
}

}  // namespace

void log_line(LogLevel level, std::string_view text) { writer().add(level, text); }

void flush_log() { writer().flush(); }

}  // namespace madmux
