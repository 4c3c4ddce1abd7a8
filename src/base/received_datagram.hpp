#pragma once

// Receives a Unix datagram that may carry a descriptor. libmadmux uses it too.

#include <sys/socket.h>

#include <span>

#include "src/base/datagrams.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux {

// Keeps the first descriptor that came with `message`, and closes the rest.
inline UniqueFd first_descriptor(msghdr& message) {
  UniqueFd first;
  for_each_descriptor(message, [&](int fd) {
    UniqueFd owned(fd);
    if (!first) first = std::move(owned);
  });
  return first;
}

struct ReceivedDatagram {
  ssize_t length = -1;  // as from recvmsg(), with errno
  int flags = 0;
  UniqueFd descriptor;
};

inline ReceivedDatagram receive_datagram(int socket, void* data, size_t size, int flags) {
  iovec piece{data, size};
  alignas(cmsghdr)
      uint8_t control[128];  // with room for what another holder has switched on, such as SO_PASSCRED
  msghdr message{nullptr, 0, &piece, 1, control, sizeof control, 0};
  const ssize_t length = ::recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);
  if (length < 0) return {};
  return {length, message.msg_flags, first_descriptor(message)};
}

}  // namespace madmux
