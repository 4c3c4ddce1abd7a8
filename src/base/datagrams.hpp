#pragma once

// Unix datagrams that carry a descriptor. Nothing here waits or allocates, and libmadmux uses it too.

#include <sys/socket.h>

#include <cstring>

#include "proto/bytes.hpp"

namespace madmux {

// A number that no other socket of this boot has, and that all copies of a descriptor share. 0 if it is none.
inline uint64_t cookie_of(int socket) {
  uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  ::getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &size);
  return cookie;
}

// `descriptor` may be -1, and `sender` null. On failure errno says why.
inline bool send_datagram(int socket, ByteView bytes, int descriptor = -1, const ucred* sender = nullptr,
                          int flags = MSG_DONTWAIT) {
  iovec piece{const_cast<uint8_t*>(bytes.data()), bytes.size()};
  alignas(cmsghdr) uint8_t control[CMSG_SPACE(sizeof descriptor) + CMSG_SPACE(sizeof *sender)]{};
  msghdr message{nullptr, 0, &piece, 1, control, 0, 0};
  const auto add = [&](int type, ByteView value) {
    const cmsghdr header{CMSG_LEN(value.size()), SOL_SOCKET, type};
    std::memcpy(control + message.msg_controllen, &header, sizeof header);
    std::memcpy(control + message.msg_controllen + CMSG_LEN(0), value.data(), value.size());
    message.msg_controllen += CMSG_SPACE(value.size());
  };
  if (descriptor >= 0) add(SCM_RIGHTS, bytes_of(descriptor));
  if (sender) add(SCM_CREDENTIALS, bytes_of(*sender));
  return ::sendmsg(socket, &message, flags | MSG_NOSIGNAL) >= 0;
}

// Calls `take` with each descriptor that recvmsg() has installed for `message`.
void for_each_descriptor(msghdr& message, auto take) {
  constexpr int kPidfd = 4;  // SCM_PIDFD, which another holder of the socket can switch on
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header; header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_type != SCM_RIGHTS && header->cmsg_type != kPidfd) continue;
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= header->cmsg_len; at += sizeof(int))
      take(value_of<int>({CMSG_DATA(header) + at, sizeof(int)}));
  }
}

}  // namespace madmux
