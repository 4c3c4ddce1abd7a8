#pragma once

// What the C functions share.

#include <cerrno>
#include <new>

#include "client/context.hpp"

namespace madmux::client {

// No exception may cross the C interface.
template <typename Action>
int guarded(Action action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    errno = ENOMEM;
    return MADMUX_E_SYSTEM;
  }
}

template <typename Action>
int guarded(madmux_context* context, Action action) {
  return context ? guarded(action) : MADMUX_E_INVALID;
}

}  // namespace madmux::client
