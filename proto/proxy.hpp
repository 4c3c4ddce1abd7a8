#pragma once

// What libmadmux and madmux-proxy say to each other; docs/socket-protocol.md describes it. A proxy outlives
// upgrades of its servers and their library, so these layouts are fixed for as long as kVersion is.

#include <madmux/socket.h>

#include <cerrno>
#include <cstdint>
#include <span>

#include "proto/bytes.hpp"

namespace madmux::proxy {

constexpr uint8_t kVersion = 1;
constexpr int kControlFd = 3;  // where a new proxy finds its socket, from libmadmux as from systemd

// A datagram that carries a descriptor is a command. Any other is a SEND.
enum class Op : uint8_t {
  // The descriptor is a socket for the Reply.
  Listen = 1,
  Connect,
  Accept,
  Reject,
  // The descriptor can be any.
  Send,
  // The descriptor is the proxy's end of a new region's socket, in which the memfd waits.
  Register,
  // The descriptor is the owner's end. In flight it keeps the region alive, even if its owner dies.
  Read,
  Write,
  Offer,
  Withdraw,
};

struct Command {
  Op op{};
  uint8_t version = kVersion;
  uint16_t flags = 0;   // MADMUX_IMMEDIATE or MADMUX_INVALIDATE; of Offer, the access
  uint32_t value = 0;   // immediate data, or a key
  uint64_t tag = 0;     // of Register, the SO_COOKIE of the owner's end
  uint64_t offset = 0;  // in the region
  uint64_t length = 0;  // of Register and Offer
};

// Follows Listen and Connect, and is followed by private data.
struct Endpoints {
  madmux_socket_address local, peer;
  madmux_socket_options options;
};

// Also what a listener gets for each request. The new socket, if there is one, comes with it.
struct Reply {
  int32_t error = 0;
  madmux_private_data data{};
};

static_assert(sizeof(Command) == 32 && sizeof(Endpoints) == 88 && sizeof(Reply) == 260);
static_assert(sizeof(madmux_buffer) == 16 && sizeof(madmux_completion) == 32 && sizeof(madmux_message) == 16);

// The library asks these so that a mistake costs only an error, and the proxy because it trusts nobody. Each
// gives 0 or an errno value.

inline int check_send(const madmux_socket_info& info, size_t length, uint32_t flags) {
  if (flags != 0 && flags != MADMUX_IMMEDIATE && flags != MADMUX_INVALIDATE) return EINVAL;
  if (flags == MADMUX_IMMEDIATE && info.iwarp) return EOPNOTSUPP;
  return length > info.message_bytes ? EMSGSIZE : 0;
}

inline bool fits(uint64_t offset, uint64_t length, uint64_t size) {
  return length > 0 && offset <= size && length <= size - offset;
}

inline int check_transfer(const madmux_socket_info& info, const Command& command,
                          std::span<const madmux_buffer> buffers, size_t region_size) {
  const bool is_read = command.op == Op::Read;
  if (buffers.empty() || buffers.size() > MADMUX_BUFFERS_MAX) return EINVAL;
  if (command.flags != 0 && (is_read || command.flags != MADMUX_IMMEDIATE)) return EINVAL;
  if (is_read ? info.initiator_depth == 0 : command.flags != 0 && info.iwarp) return EOPNOTSUPP;
  uint64_t length = 0;
  for (const madmux_buffer& buffer : buffers) {
    if (buffer.length == 0) return EINVAL;
    length += buffer.length;
  }
  return fits(command.offset, length, region_size) ? 0 : EFAULT;
}

}  // namespace madmux::proxy
