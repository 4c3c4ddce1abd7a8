#include "src/state/journal.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdio>
#include <cstring>

namespace madmux {
namespace {

// Only this much is mapped at a time, so the file does not count as the daemon's memory.
constexpr size_t kWindowBytes = 128 * 1024;
constexpr size_t kSmallestRewriteBytes = 1024 * 1024;

}  // namespace

class Journal::File {
 public:
  explicit File(UniqueFd fd) : fd_(std::move(fd)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    unmap();
    if (header_) ::munmap(header_, sizeof *header_);
    // A reader tolerates the reserved zeros, should this fail.
    if (fd_) std::ignore = ::ftruncate(fd_.get(), static_cast<off_t>(size_));
  }

  // Null, with errno set, if there is no room.
  uint8_t* extend(size_t bytes) {
    if ((!window_ || size_ + bytes > window_start_ + kWindowBytes) && !move_window()) return nullptr;
    return window_ + (std::exchange(size_, size_ + bytes) - window_start_);
  }
  bool write_header() {
    void* mapped = extend(sizeof *header_)
                       ? ::mmap(nullptr, sizeof *header_, PROT_READ | PROT_WRITE, MAP_SHARED, fd_.get(), 0)
                       : MAP_FAILED;
    if (mapped != MAP_FAILED) header_ = new (mapped) StateHeader;
    return header_ != nullptr;
  }
  void note_length() { header_->written_words = static_cast<uint32_t>(size_ / kRecordAlignment); }
  size_t size() const { return size_; }
  UniqueFd release() { return std::move(fd_); }

 private:
  bool move_window() {
    unmap();
    window_start_ = size_ - size_ % static_cast<size_t>(::sysconf(_SC_PAGESIZE));
    const auto start = static_cast<off_t>(window_start_);
    // Without reserving, a full file system would answer a store with SIGBUS.
    if (const int error = ::posix_fallocate(fd_.get(), start, kWindowBytes)) {
      errno = error;
      return false;
    }
    void* mapped =
        ::mmap(nullptr, kWindowBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd_.get(), start);
    window_ = mapped == MAP_FAILED ? nullptr : static_cast<uint8_t*>(mapped);
    return window_ != nullptr;
  }
  void unmap() {
    if (window_) ::munmap(std::exchange(window_, nullptr), kWindowBytes);
  }

  UniqueFd fd_;
  StateHeader* header_ = nullptr;
  uint8_t* window_ = nullptr;
  size_t window_start_ = 0;
  size_t size_ = 0;
};

Journal::Journal(std::string path) : path_(std::move(path)) {}

Journal::~Journal() {
  if (next_) ::unlink((path_ + ".new").c_str());
}

void Journal::put(Table table, uint64_t key, std::span<const uint8_t> value) {
  if (value.size() > kValueBytesMax) {
    errno = EMSGSIZE;
    return give_up();
  }
  append({.value_size = static_cast<uint16_t>(value.size()), .table = table, .key = key}, value);
}

void Journal::erase(Table table, uint64_t key) { append({.table = table, .flags = kErased, .key = key}, {}); }

void Journal::end_batch() {
  constexpr uint64_t kUnusedKey = 1;
  if (--batch_depth_ == 0 && batch_is_written_) erase(Table::Daemon, kUnusedKey);
}

void Journal::append(const RecordHeader& header, std::span<const uint8_t> value) {
  RecordHeader sealed = header;
  if (batch_depth_ > 0) sealed.flags |= kInBatch;
  batch_is_written_ = batch_depth_ > 0;
  sealed.checksum = record_checksum(sealed, value);
  for (File* file : {current_.get(), next_.get()}) {
    if (!file) continue;
    uint8_t* record = file->extend(record_size(value.size()));
    if (!record) return give_up();
    std::copy(value.begin(), value.end(), record + sizeof sealed);
    std::memcpy(record, &sealed, sizeof sealed);
    // A kill must never find a later record written and this one not.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    file->note_length();
  }
}

bool Journal::wants_rewrite() const {
  return current_ && !next_ && current_->size() > kSmallestRewriteBytes + 2 * size_after_rewrite_;
}

void Journal::begin_rewrite() {
  const std::string path = path_ + ".new";
  ::unlink(path.c_str());
  UniqueFd fd(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!fd) return give_up();
  next_ = std::make_unique<File>(std::move(fd));
  if (!next_->write_header()) give_up();
}

UniqueFd Journal::finish_rewrite() {
  if (!next_) return {};
  const std::string fresh = path_ + ".new";
  // Exchanging, where it can be done, spares the flush with which ext4 answers a rename over a file.
  if (::renameat2(AT_FDCWD, fresh.c_str(), AT_FDCWD, path_.c_str(), RENAME_EXCHANGE) == 0) {
    ::unlink(fresh.c_str());
  } else if (::rename(fresh.c_str(), path_.c_str()) != 0) {
    give_up();
    return {};
  }
  UniqueFd old = current_ ? current_->release() : UniqueFd{};
  current_ = std::move(next_);
  size_after_rewrite_ = current_->size();
  failure_.clear();
  return old;
}

void Journal::give_up() {
  failure_ = fmt::format("cannot save state in {}: {}", path_, errno_text());
  ::unlink(path_.c_str());
  ::unlink((path_ + ".new").c_str());
  current_.reset();
  next_.reset();
}

size_t Journal::size_bytes() const { return current_ ? current_->size() : 0; }

}  // namespace madmux
