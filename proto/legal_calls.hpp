#pragma once

// Which calls an ID takes in which state, whichever CM makes its connection. The daemon checks each call, and
// the preload those that it answers without waiting for the daemon.

#include "proto/library.hpp"

namespace madmux::library {

constexpr uint8_t kLargestAckTimeout = 31;
constexpr uint32_t kDefaultBacklog = 1024;  // Linux's net.rdma_ucm.max_backlog

// Besides, a Listen binds an idle ID first, and a Resolve may replace the path of a resolved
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

constexpr bool is_legal(madmux_option option, uint64_t value, madmux_state state) {
  switch (option) {
    case MADMUX_OPT_REUSEADDR:
      return state == MADMUX_STATE_IDLE || (value != 0 && state != MADMUX_STATE_LISTENING);
    case MADMUX_OPT_AFONLY: return state <= MADMUX_STATE_BOUND;
    case MADMUX_OPT_EXCLUSIVE: return state == MADMUX_STATE_IDLE;
    default: return true;
  }
}

}  // namespace madmux::library
