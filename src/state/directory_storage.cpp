#include "src/state/directory_storage.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>
#include <cstdio>

#include "src/base/guarded_copy.hpp"

namespace madmux {
namespace {

int errno_unless(bool success) { return success ? 0 : errno; }

OrErrno<FileStatus> status_at(int fd, const char* name, int flags) {
  struct stat status {};
  if (::fstatat(fd, name, &status, flags) != 0) return tl::unexpected(errno);
  return FileStatus{{status.st_dev, status.st_ino}, static_cast<size_t>(status.st_size)};
}

// A part of a file. Only so much is mapped at a time, so the file does not count as the daemon's memory.
class Window {
 public:
  // It reaches `slack` into the next step. If it is to move at all, `step` is a multiple of the page size.
  Window(size_t step, size_t slack) : step_(step), bytes_(step + slack) {}
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window() { unmap(); }

  int write(int fd, size_t offset, std::span<const uint8_t> bytes) {
    if (!memory_ || offset < start_ || offset + bytes.size() > start_ + bytes_) {
      unmap();
      start_ = offset - offset % step_;
      void* mapped = ::mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd,
                            static_cast<off_t>(start_));
      if (mapped == MAP_FAILED) return errno;
      memory_ = static_cast<uint8_t*>(mapped);
    }
    return guarded_copy(memory_ + (offset - start_), bytes) ? 0 : EFAULT;
  }

 private:
  void unmap() {
    if (memory_) ::munmap(std::exchange(memory_, nullptr), bytes_);
  }

  size_t step_, bytes_;
  size_t start_ = 0;
  uint8_t* memory_ = nullptr;
};

class MappedFile : public StoredFile {
 public:
  MappedFile(UniqueFd fd, DirectoryStorage::HasMemory has_memory)
      : fd_(std::move(fd)), has_memory_(std::move(has_memory)) {}

  OrErrno<FileStatus> status() override { return status_at(fd_.get(), "", AT_EMPTY_PATH); }

  int read(size_t offset, std::span<uint8_t> bytes) override {
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t count =
          ::pread(fd_.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
      if (count <= 0) return count == 0 ? ENODATA : errno;
      done += count;
    }
    return 0;
  }

  int write(size_t offset, std::span<const uint8_t> bytes) override {
    return (offset + bytes.size() <= kHeadBytes ? head_ : tail_).write(fd_.get(), offset, bytes);
  }

  int grow(size_t size, size_t by) override {
    if (has_memory_ && !has_memory_()) return ENOMEM;
    return ::posix_fallocate(fd_.get(), static_cast<off_t>(size), static_cast<off_t>(by));
  }

  int truncate(size_t size) override {
    return errno_unless(::ftruncate(fd_.get(), static_cast<off_t>(size)) == 0);
  }

 private:
  static constexpr size_t kHeadBytes = 4096;

  UniqueFd fd_;
  DirectoryStorage::HasMemory has_memory_;
  Window head_{kHeadBytes, 0},
      tail_{kGrowthBytes, kWriteBytesMax};  // the header is written in turns with the end
};

}  // namespace

UniqueFd open_directory(const std::string& path) {
  return UniqueFd(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
}

DirectoryStorage::DirectoryStorage(std::string path, UniqueFd directory, HasMemory has_memory)
    : path_(std::move(path)), has_memory_(std::move(has_memory)) {
  move_to(std::move(directory));
}

void DirectoryStorage::move_to(UniqueFd directory) {
  directory_ = std::move(directory);
  struct statfs file_system {};
  in_memory_ = ::fstatfs(directory_.get(), &file_system) == 0 && file_system.f_type == TMPFS_MAGIC;
}

OrErrno<std::unique_ptr<StoredFile>> DirectoryStorage::open(const std::string& name, Access access) {
  const int flags = access == Access::Read    ? O_RDONLY
                    : access == Access::Write ? O_RDWR
                                              : O_RDWR | O_CREAT | O_EXCL;
  UniqueFd fd(::openat(directory_.get(), name.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
  if (!fd) return tl::unexpected(errno);
  return std::make_unique<MappedFile>(std::move(fd), in_memory_ ? has_memory_ : HasMemory{});
}

OrErrno<FileStatus> DirectoryStorage::status(const std::string& name) {
  return status_at(directory_.get(), name.c_str(), AT_SYMLINK_NOFOLLOW);
}

int DirectoryStorage::replace(const std::string& from, const std::string& to) {
  const int at = directory_.get();
  // Exchanging, where it can be done, spares the flush with which ext4 answers a rename over a file.
  if (::renameat2(at, from.c_str(), at, to.c_str(), RENAME_EXCHANGE) != 0)
    return errno_unless(::renameat(at, from.c_str(), at, to.c_str()) == 0);
  remove(from);
  return 0;
}

int DirectoryStorage::rename(const std::string& from, const std::string& to) {
  const int at = directory_.get();
  return errno_unless(::renameat2(at, from.c_str(), at, to.c_str(), RENAME_NOREPLACE) == 0);
}

int DirectoryStorage::remove(const std::string& name) {
  return errno_unless(::unlinkat(directory_.get(), name.c_str(), 0) == 0);
}

}  // namespace madmux
