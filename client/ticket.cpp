#include "client/ticket.hpp"

#include <unistd.h>

namespace madmux::client {

int read_ticket(int fd, library::Welcome& ticket) {
  int type = 0;
  socklen_t length = sizeof type;
  if (::getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &length) != 0 || type != SOCK_SEQPACKET)
    return MADMUX_E_INVALID;
  library::Reply reply;
  const ssize_t size = ::recv(fd, &reply, sizeof reply, MSG_PEEK | MSG_DONTWAIT | MSG_TRUNC);
  constexpr library::Preamble kOurs;
  if (size < static_cast<ssize_t>(sizeof kOurs) || reply.preamble.magic != kOurs.magic)
    return MADMUX_E_INVALID;
  if (reply.preamble != kOurs) return MADMUX_E_VERSION;
  if (size != sizeof reply || reply.error != 0 || reply.body.welcome.role != library::ContextRole::HandOff)
    return MADMUX_E_INVALID;
  ticket = reply.body.welcome;
  ticket.socket_path[sizeof ticket.socket_path - 1] = 0;
  return 0;
}

int make_expired_hand_off(const char* socket_path, PrivateFd& hand_off) {
  library::Reply reply;
  reply.body.welcome.role = library::ContextRole::HandOff;
  std::memcpy(reply.body.welcome.socket_path, socket_path, sizeof reply.body.welcome.socket_path);
  const bool made = hand_off.open([&] {
    int ends[2];
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return -1;
    ::send(ends[1], &reply, sizeof reply, MSG_NOSIGNAL);
    ::close(ends[1]);
    return ends[0];
  });
  return made ? 0 : MADMUX_E_SYSTEM;
}

}  // namespace madmux::client
