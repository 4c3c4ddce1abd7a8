#pragma once

// MADMUX_E_DENIED and MADMUX_E_NO_DAEMON have several causes, and their values are promised. So the cause
// travels beside them, as errno does for MADMUX_E_SYSTEM, and madmux_strerror() names the thread's latest.

#include "proto/library.hpp"

namespace madmux::client {

enum class Denial { Unknown, Socket, Policy, PrivilegedPort };

// Each gives back `error`, and notes the cause only if that is MADMUX_E_DENIED.
int note_denial(int error, Denial cause);
inline int note_denial(int error, library::Op op) {
  const bool takes_a_port =
      op == library::Op::Bind || op == library::Op::Listen || op == library::Op::Resolve;
  return note_denial(error, takes_a_port ? Denial::PrivilegedPort : Denial::Policy);
}

enum class Absence { NoSocket, NoAnswer };

int note_absence(int error, Absence cause);  // likewise, for MADMUX_E_NO_DAEMON

}  // namespace madmux::client
