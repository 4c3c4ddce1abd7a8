#include "client/ticket.hpp"

#include <cerrno>

#include "proto/direct_hand_off.hpp"
#include "src/base/datagrams.hpp"

namespace madmux::client {

int read_ticket(int fd, library::Ticket& ticket) {
  int type = 0;
  socklen_t length = sizeof type;
  if (::getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &length) != 0 || type != SOCK_SEQPACKET)
    return MADMUX_E_INVALID;
  std::array<uint8_t, 2 * sizeof ticket> buffer{};
  ssize_t size = 0;
  while ((size = ::recv(fd, buffer.data(), buffer.size(), MSG_PEEK | MSG_DONTWAIT)) < 0 &&
         errno == ECONNRESET)
    continue;
  const ByteView datagram = ByteView(buffer).first(std::max<ssize_t>(size, 0));
  if (value_of<uint32_t>(datagram) == kDirectHandOffMagic) return MADMUX_E_WRONG_DAEMON;
  const auto found = library::first_record<library::Ticket>(datagram);
  if (!found) return library::diagnose(datagram) == MADMUX_E_VERSION ? MADMUX_E_VERSION : MADMUX_E_INVALID;
  ticket = *found;
  ticket.socket_path.back() = 0;
  return 0;
}

int make_expired_hand_off(const SocketPath& daemon, PrivateFd& hand_off) {
  PrivateFd far_end;
  const bool made = hand_off.open_pair(far_end) &&
                    send_datagram(far_end.get(), library::datagram_of(library::Ticket{0, daemon}));
  return made ? 0 : MADMUX_E_SYSTEM;
}

}  // namespace madmux::client
