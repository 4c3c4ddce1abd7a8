#include "client/private_fd.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace madmux::client {
namespace {

constinit std::mutex lock;
constinit PrivateFd* newest = nullptr;
constinit unsigned generation = 0;

// Early, so that the lock is the last to be taken before a fork(): a caller may hold its own around ours.
[[gnu::constructor(101)]] void watch_forks() {
  pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); },
                 [] {
                   ++generation;
                   PrivateFd::close_all();
                   lock.unlock();
                 });
}

}  // namespace

unsigned fork_generation() { return generation; }
std::mutex& process_lock() { return lock; }

bool PrivateFd::adopt(int fd) {
  if (fd < 0) return false;
  fd_ = fd;
  previous_ = nullptr;
  next_ = std::exchange(newest, this);
  if (next_) next_->previous_ = this;
  return true;
}

int PrivateFd::unlist() {
  (previous_ ? previous_->next_ : newest) = next_;
  if (next_) next_->previous_ = previous_;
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
  return fd_ < 0 ? -1 : unlist();
}

void PrivateFd::close_all() {
  while (newest) ::close(newest->unlist());
}

}  // namespace madmux::client
