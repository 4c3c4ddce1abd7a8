#pragma once

// Which calls an ID takes in which state, whichever CM makes its connection.

#include "proto/library.hpp"

namespace madmux::library {

// Besides, a Listen binds an idle ID first, and a Resolve that brings a path may replace that of a resolved
// one. A session has rules of its own for Establish and Disconnect.
constexpr bool is_legal(Op call, madmux_state state) {
  const auto in = [state](auto... states) { return ((state == states) || ...); };
  switch (call) {
    case Op::Bind: return in(MADMUX_STATE_IDLE);
    case Op::Listen: return in(MADMUX_STATE_BOUND, MADMUX_STATE_LISTENING);
    case Op::Resolve: return in(MADMUX_STATE_IDLE, MADMUX_STATE_BOUND);
    case Op::Connect: return in(MADMUX_STATE_RESOLVED);
    case Op::Accept: return in(MADMUX_STATE_REQUESTED);
    case Op::Reject: return in(MADMUX_STATE_REQUESTED, MADMUX_STATE_RESPONDED, MADMUX_STATE_ACCEPTED);
    case Op::Establish: return in(MADMUX_STATE_RESPONDED, MADMUX_STATE_ACCEPTED);
    case Op::Disconnect: return state >= MADMUX_STATE_ACCEPTED;
    default: return true;
  }
}

}  // namespace madmux::library
