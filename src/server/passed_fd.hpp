#pragma once

#include <utility>

#include "src/base/unique_fd.hpp"

namespace madmux {

// A descriptor that a client has sent. It may be anything, even a FUSE file whose close() never returns.
class PassedFd {
 public:
  explicit PassedFd(int fd = -1) : fd_(fd) {}
  PassedFd(PassedFd&&) = default;
  PassedFd& operator=(PassedFd other) {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~PassedFd();

  static bool may_take_more();  // not while many closes are stuck

  int get() const { return fd_.get(); }
  explicit operator bool() const { return static_cast<bool>(fd_); }
  // Empty unless it is one end of a SOCK_SEQPACKET socket pair.
  UniqueFd as_pair_end();

 private:
  UniqueFd fd_;
};

}  // namespace madmux
