#pragma once

#include <mutex>

namespace madmux::client {

// Differs between a process and the child of its fork().
unsigned fork_generation();

// Guards the library's few globals, and holds off fork(). Take it briefly, and take no other lock under it.
std::mutex& process_lock();

// A descriptor that is closed in the child of a fork(), so that the child keeps no context alive.
class PrivateFd {
 public:
  PrivateFd() = default;
  PrivateFd(const PrivateFd&) = delete;
  PrivateFd& operator=(const PrivateFd&) = delete;
  ~PrivateFd() { reset(); }

  // `create` returns a descriptor, or -1 with errno. No fork() falls between it and the bookkeeping.
  template <typename Create>
  bool open(Create create) {
    reset();
    const std::lock_guard held(process_lock());
    return adopt(create());
  }
  void reset();
  int release();  // from now on, children inherit it

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

  static void close_all();  // in the child

 private:
  bool adopt(int fd);
  int unlist();

  int fd_ = -1;
  PrivateFd *previous_ = nullptr, *next_ = nullptr;
};

}  // namespace madmux::client
