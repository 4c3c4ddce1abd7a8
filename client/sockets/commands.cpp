#include "client/sockets/commands.hpp"

#include <poll.h>

#include <algorithm>
#include <memory>
#include <new>

#include "src/base/datagrams.hpp"

namespace madmux::sockets {

SocketPair::SocketPair() {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return;
  ours.reset(ends[0]);
  theirs.reset(ends[1]);
}

int send_command(int socket, const Command& command, ByteView body, int descriptor, int flags) {
  // Without a descriptor the command would go to the peer, as a message.
  if (descriptor < 0) return fail_with(EBADF);
  const size_t size = sizeof command + body.size();
  const std::unique_ptr<uint8_t[]> datagram(new (std::nothrow) uint8_t[size]);
  if (!datagram) return fail_with(ENOMEM);
  std::ranges::copy(body, std::ranges::copy(bytes_of(command), datagram.get()).out);
  return send_datagram(socket, {datagram.get(), size}, descriptor, nullptr, flags) ? 0 : -1;
}

int send_command_waiting(int socket, const Command& command, ByteView body, int descriptor) {
  while (send_command(socket, command, body, descriptor, 0) != 0) {
    if (errno != EAGAIN && errno != EINTR) return -1;
    pollfd room{socket, POLLOUT, 0};
    ::poll(&room, 1, -1);
  }
  return 0;
}

}  // namespace madmux::sockets
