#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "src/state/storage.hpp"

namespace madmux::test {

// A directory in memory, where any operation can be made to fail and any instant can be looked at.
class MemoryStorage : public Storage {
 public:
  using Bytes = std::vector<uint8_t>;
  enum class Op { Open, Status, Read, Write, Grow, Truncate, Rename, Remove };
  // Called before each operation, and again halfway through a record's write and through a growth. `name` is
  // empty for a file that has none any more. Returns 0, or the errno to fail with.
  using Hook = std::function<int(Op op, const std::string& name)>;

  void set_hook(Hook hook) { hook_ = std::move(hook); }
  void set_capacity(size_t bytes) { capacity_ = bytes; }
  size_t used() const {
    size_t bytes = 0;
    for (const auto& [name, node] : names_) bytes += node->bytes.size();
    return bytes;
  }

  // As another process would, past the hook. Null if there is no such file.
  Bytes* find(const std::string& name) { return names_.contains(name) ? &names_[name]->bytes : nullptr; }
  void put(const std::string& name, Bytes bytes) {
    erase(name);
    names_[name] = std::make_shared<Node>(Node{++inodes_, name, std::move(bytes)});
  }
  bool erase(const std::string& name) {
    const auto entry = names_.extract(name);
    if (entry) entry.mapped()->name.clear();
    return !entry.empty();
  }

  OrErrno<std::unique_ptr<StoredFile>> open(const std::string& name, Access access) override {
    if (const int error = ask(Op::Open, name)) return tl::unexpected(error);
    const bool create = access == Access::Create;
    if (names_.contains(name) == create) return tl::unexpected(create ? EEXIST : ENOENT);
    if (create) put(name, {});
    return std::make_unique<File>(*this, names_[name]);
  }
  OrErrno<FileStatus> status(const std::string& name) override {
    if (const int error = ask(Op::Status, name)) return tl::unexpected(error);
    if (!names_.contains(name)) return tl::unexpected(ENOENT);
    return names_[name]->status();
  }
  int replace(const std::string& from, const std::string& to) override {
    if (const int error = ask(Op::Rename, from)) return error;
    const auto entry = names_.extract(from);
    if (!entry) return ENOENT;
    erase(to);
    (names_[to] = entry.mapped())->name = to;
    return 0;
  }
  int rename(const std::string& from, const std::string& to) override {
    return names_.contains(to) ? EEXIST : replace(from, to);
  }
  int remove(const std::string& name) override {
    if (const int error = ask(Op::Remove, name)) return error;
    return erase(name) ? 0 : ENOENT;
  }
  std::string path_of(const std::string& name) const override { return name; }

 private:
  struct Node {
    uint64_t inode;
    std::string name;
    Bytes bytes;

    FileStatus status() const { return {{0, inode}, bytes.size()}; }
  };

  class File : public StoredFile {
   public:
    File(MemoryStorage& storage, std::shared_ptr<Node> node) : storage_(storage), node_(std::move(node)) {}

    OrErrno<FileStatus> status() override {
      if (const int error = ask(Op::Status)) return tl::unexpected(error);
      return node_->status();
    }
    int read(size_t offset, std::span<uint8_t> bytes) override {
      if (const int error = ask(Op::Read)) return error;
      if (offset + bytes.size() > node_->bytes.size()) return ENODATA;
      std::copy_n(node_->bytes.data() + offset, bytes.size(), bytes.data());
      return 0;
    }
    int write(size_t offset, std::span<const uint8_t> bytes) override {
      const size_t first = bytes.size() > sizeof(uint64_t) ? bytes.size() / 2 : bytes.size();
      const int error = write_part(offset, bytes.first(first));
      return error != 0 || first == bytes.size() ? error : write_part(offset + first, bytes.subspan(first));
    }
    int grow(size_t size, size_t by) override {
      for (const size_t end : {size + by / 2, size + by}) {
        if (const int error = ask(Op::Grow)) return error;
        if (end <= node_->bytes.size()) continue;
        if (storage_.used() + (end - node_->bytes.size()) > storage_.capacity_) return ENOSPC;
        node_->bytes.resize(end);
      }
      return 0;
    }
    int truncate(size_t size) override {
      const int error = ask(Op::Truncate);
      if (error == 0) node_->bytes.resize(size);
      return error;
    }

   private:
    int ask(Op op) { return storage_.ask(op, node_->name); }
    int write_part(size_t offset, std::span<const uint8_t> bytes) {
      if (const int error = ask(Op::Write)) return error;
      if (offset + bytes.size() > node_->bytes.size()) return EFAULT;
      std::copy(bytes.begin(), bytes.end(), node_->bytes.data() + offset);
      return 0;
    }

    MemoryStorage& storage_;
    std::shared_ptr<Node> node_;
  };

  int ask(Op op, const std::string& name) { return hook_ ? hook_(op, name) : 0; }

  std::map<std::string, std::shared_ptr<Node>> names_;
  Hook hook_;
  size_t capacity_ = SIZE_MAX;
  uint64_t inodes_ = 0;
};

}  // namespace madmux::test
