#pragma once

// Talking to a proxy. Failures are -1, or an empty descriptor, with errno.

#include <cerrno>

#include "proto/proxy.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::sockets {

using proxy::Command;
using proxy::Op;

inline int fail_with(int error) {
  errno = error;
  return -1;
}

inline ByteView view_of(const void* data, size_t length) {
  return {static_cast<const uint8_t*>(data), length};
}

struct SocketPair {
  SocketPair();
  UniqueFd ours, theirs;
};

// `flags` are send()'s.
int send_command(int socket, const Command& command, ByteView body, int descriptor, int flags);
// Waits for room, even if the socket has O_NONBLOCK or a signal comes.
int send_command_waiting(int socket, const Command& command, ByteView body, int descriptor);

// The addresses and limits, without proxy_pid.
int read_info(int socket, madmux_socket_info& info);

}  // namespace madmux::sockets
