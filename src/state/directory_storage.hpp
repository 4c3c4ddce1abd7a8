#pragma once

#include <functional>

#include "src/base/unique_fd.hpp"
#include "src/state/storage.hpp"

namespace madmux {

// The real file system. Writes go through a shared mapping: they are in the page cache at once, which is
// all that surviving `kill -9` takes, and cost no system call.
class DirectoryStorage : public Storage {
 public:
  // Asked before a file grows on tmpfs, where passing a memory limit is answered with a kill.
  using HasMemory = std::function<bool()>;

  // It keeps to `directory`, even if another one takes `path`: that may be another instance's.
  DirectoryStorage(std::string path, UniqueFd directory, HasMemory has_memory = {});
  void move_to(UniqueFd directory);
  bool is_in_memory() const { return in_memory_; }

  OrErrno<std::unique_ptr<StoredFile>> open(const std::string& name, Access access) override;
  OrErrno<FileStatus> status(const std::string& name) override;
  int replace(const std::string& from, const std::string& to) override;
  int rename(const std::string& from, const std::string& to) override;
  int remove(const std::string& name) override;
  std::string path_of(const std::string& name) const override { return path_ + "/" + name; }

 private:
  std::string path_;
  UniqueFd directory_;
  HasMemory has_memory_;
  bool in_memory_ = false;
};

UniqueFd open_directory(const std::string& path);

}  // namespace madmux
