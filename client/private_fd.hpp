#pragma once

#include <cstdint>
#include <mutex>

namespace madmux::client {

// Differs between a process and the child of its fork().
unsigned fork_generation();

// Guards the library's few globals, and holds off fork(). Take it briefly, and take no other lock under it.
std::mutex& process_lock();

// A descriptor that the program does not know of. Unless it is heritable, it is closed in the child of a
// fork(), so that the child keeps no context alive.
class PrivateFd {
 public:
  PrivateFd() = default;
  explicit PrivateFd(bool is_heritable) : is_heritable_(is_heritable) {}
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
  bool open_copy_of(int fd);
  bool open_eventfd();
  bool open_pair(PrivateFd& other);  // of SOCK_SEQPACKET sockets
  void take_from(PrivateFd& other);
  void reset();
  int release();  // from now on, it is the program's

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

  static void close_in_child();

  // The rest is for the preload, whose programs believe that they know all their descriptors.
  // From now on, they get high numbers, and the program the ones that it would get without us.
  static void keep_out_of_the_way();
  // The lowest from `first` to `last`, or -1. It takes no lock, so a signal handler may ask.
  static int first_in(unsigned first, unsigned last);
  static bool is_private(int fd) { return first_in(fd, fd) >= 0; }
  // Gives whichever has this number another. Nobody may be using it. False, with errno, on failure.
  static bool vacate(int fd);

 private:
  bool adopt(int fd);
  int unlist();

  int fd_ = -1;
  bool is_heritable_ = false;
  PrivateFd *previous_ = nullptr, *next_ = nullptr;
};

}  // namespace madmux::client
