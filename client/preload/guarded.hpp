#pragma once

#include <pthread.h>

#include <cerrno>
#include <new>

namespace madmux::preload {

// The kernel's commands cannot be cancelled halfway, and ours must not be.
class NoCancellation {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancellation(const NoCancellation&) = delete;
  ~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

// Runs an action that gives a negative errno on failure.
template <typename Action>
int guarded(Action action) {
  const NoCancellation whole;
  const int errno_before = errno;
  int result = -ENOMEM;
  try {
    result = action();
  } catch (const std::bad_alloc&) {
  }
  errno = result < 0 ? -result : errno_before;
  return result < 0 ? -1 : result;
}

}  // namespace madmux::preload
