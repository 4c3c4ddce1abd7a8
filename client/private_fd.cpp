#include "client/private_fd.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

#include <sys/eventfd.h>
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <utility>

namespace madmux::client {
namespace {

constinit std::mutex lock;
constinit PrivateFd* newest = nullptr;
constinit unsigned generation = 0;
constinit int lowest_wanted = 0;

// A bit for each number up to Linux's default for fs.nr_open. Pages that are never set cost nothing.
constexpr unsigned kWordBits = 64, kNumbers = 1 << 20;
constinit std::array<std::atomic<uint64_t>, kNumbers / kWordBits> numbers{};

void set_number(unsigned fd, bool is_private) {
  const uint64_t bit = uint64_t{1} << fd % kWordBits;
  if (fd < kNumbers) is_private ? numbers[fd / kWordBits] |= bit : numbers[fd / kWordBits] &= ~bit;
}

// Gives the new number, or the old one if there is no other.
int move_fd(int fd, int lowest) {
  const int moved = ::fcntl(fd, F_DUPFD_CLOEXEC, lowest);
  if (moved >= 0) ::close(fd);
  return moved >= 0 ? moved : fd;
}

// Early, so that the lock is the last to be taken before a fork(): a caller may hold its own around ours.
[[gnu::constructor(101)]] void watch_forks() {
  pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); },
                 [] {
                   ++generation;
                   PrivateFd::close_in_child();
                   lock.unlock();
                 });
}

}  // namespace

unsigned fork_generation() { return generation; }
std::mutex& process_lock() { return lock; }

bool PrivateFd::open_copy_of(int fd) {
  return open([fd] { return ::fcntl(fd, F_DUPFD_CLOEXEC, 0); });
}

bool PrivateFd::open_eventfd() {
  return open([] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
}

bool PrivateFd::open_pair(PrivateFd& other) {
  other.reset();
  return open([&] {
    int ends[2];
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return -1;
    other.adopt(ends[1]);
    return ends[0];
  });
}

void PrivateFd::take_from(PrivateFd& other) {
  open([&] { return other ? other.unlist() : -1; });
}

bool PrivateFd::adopt(int fd) {
  if (fd < 0) return false;
  fd_ = fd < lowest_wanted ? move_fd(fd, lowest_wanted) : fd;
  set_number(fd_, true);
  previous_ = nullptr;
  next_ = std::exchange(newest, this);
  if (next_) next_->previous_ = this;
  return true;
}

int PrivateFd::unlist() {
  (previous_ ? previous_->next_ : newest) = next_;
  if (next_) next_->previous_ = previous_;
  set_number(fd_, false);
  return std::exchange(fd_, -1);
}

void PrivateFd::reset() {
  if (fd_ < 0) return;
  const int cause = errno;
  const std::lock_guard held(lock);
  ::close(unlist());
  errno = cause;
}

int PrivateFd::release() {
  const std::lock_guard held(lock);
  if (fd_ < 0) return -1;
  return lowest_wanted > 0 ? move_fd(unlist(), 0) : unlist();
}

void PrivateFd::close_in_child() {
  for (PrivateFd* next = newest; next;) {
    PrivateFd* one = std::exchange(next, next->next_);
    if (!one->is_heritable_) ::close(one->unlist());
  }
}

void PrivateFd::keep_out_of_the_way() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  const std::lock_guard held(lock);
  lowest_wanted = static_cast<int>(std::min<rlim_t>(limit.rlim_cur * 3 / 4, FD_SETSIZE));
}

int PrivateFd::first_in(unsigned first, unsigned last) {
  last = std::min(last, kNumbers - 1);
  for (unsigned fd = first; fd <= last; fd += kWordBits - fd % kWordBits) {
    const uint64_t bits = numbers[fd / kWordBits] >> fd % kWordBits;
    if (const unsigned found = fd + std::countr_zero(bits); bits != 0)
      return found <= last ? static_cast<int>(found) : -1;
  }
  return -1;
}

bool PrivateFd::vacate(int fd) {
  const std::lock_guard held(lock);
  PrivateFd* holder = newest;
  while (holder && holder->fd_ != fd) holder = holder->next_;
  if (!holder) return true;
  const int moved = ::fcntl(fd, F_DUPFD_CLOEXEC, 0);
  if (moved < 0) return false;
  holder->unlist();
  holder->adopt(moved);  // while the old number is still taken
  ::close(fd);
  return true;
}

}  // namespace madmux::client
