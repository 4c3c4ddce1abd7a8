#pragma once

#include <cerrno>
#include <new>

#include "client/no_cancellation.hpp"

namespace madmux::preload {

// Runs an action that gives a negative errno on failure. Like a command of the kernel's, it cannot be
// cancelled.
template <typename Action>
int guarded(Action action) {
  const client::NoCancellation whole;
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
