#pragma once

#include <csignal>
#include <mutex>

namespace madmux::preload {

// The preload's one lock. Its holder has signals blocked, so that, as with a system call, a handler runs only
// between two commands and may give one of its own.
class DeviceLock {
 public:
  void lock() {
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    mutex_.lock();
    before_ = before;
  }

  void unlock() {
    const sigset_t before = before_;
    mutex_.unlock();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  // For its holder.
  template <typename Action>
  auto without(Action action) {
    const struct Pause {
      DeviceLock& held;
      ~Pause() { held.lock(); }
    } pause{*this};
    unlock();
    return action();
  }

 private:
  std::mutex mutex_;
  sigset_t before_{};
};

}  // namespace madmux::preload
