#pragma once

// Every operation on a state file goes through these two classes, so that a test can fail any of them.
// One that returns an int gives 0 or an errno.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <tl/expected.hpp>

namespace madmux {

template <typename T>
using OrErrno = tl::expected<T, int>;

struct FileStatus {
  std::pair<uint64_t, uint64_t> identity{};  // device and inode
  size_t size = 0;
};

// An open file. It stays the same one, whatever becomes of its name.
class StoredFile {
 public:
  virtual ~StoredFile() = default;

  virtual OrErrno<FileStatus> status() = 0;
  virtual int read(size_t offset, std::span<uint8_t> bytes) = 0;  // all of them
  // Within the file's size, and at most kWriteBytesMax. A kill may leave any part of it written, but not
  // part of an aligned word. EFAULT: the file has no such place any more.
  virtual int write(size_t offset, std::span<const uint8_t> bytes) = 0;
  // Adds zeros, for which the room is set aside.
  virtual int grow(size_t size, size_t by) = 0;
  virtual int truncate(size_t size) = 0;

  static constexpr size_t kWriteBytesMax = 4096;
  // Appending is cheapest if the size is a multiple of this, since that much is mapped at once.
  static constexpr size_t kGrowthBytes = size_t{128} * 1024;
};

// A directory.
class Storage {
 public:
  enum class Access { Read, Write, Create };  // Create fails if the name is taken

  virtual ~Storage() = default;

  virtual OrErrno<std::unique_ptr<StoredFile>> open(const std::string& name, Access access) = 0;
  virtual OrErrno<FileStatus> status(const std::string& name) = 0;
  // Each takes effect in one step, or not at all.
  virtual int replace(const std::string& from, const std::string& to) = 0;
  virtual int rename(const std::string& from, const std::string& to) = 0;  // EEXIST if `to` is taken
  virtual int remove(const std::string& name) = 0;

  virtual std::string path_of(const std::string& name) const = 0;  // for messages
};

}  // namespace madmux
