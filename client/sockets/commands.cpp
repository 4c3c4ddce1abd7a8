#include "client/sockets/commands.hpp"

#include <poll.h>
#include <sys/resource.h>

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
  const auto send = [&] {
    return send_datagram(socket, {datagram.get(), size}, descriptor, nullptr, flags) ? 0 : -1;
  };
  if (send() == 0) return 0;
  // Commands that wait behind stalled peers count against the soft limit on open files, which is often 1,024.
  rlimit usual{};
  if (errno != ETOOMANYREFS || ::getrlimit(RLIMIT_NOFILE, &usual) != 0) return -1;
  const rlimit highest{usual.rlim_max, usual.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &highest);
  const int error = send() == 0 ? 0 : errno;
  if (usual.rlim_cur != highest.rlim_cur) ::setrlimit(RLIMIT_NOFILE, &usual);
  return error == 0 ? 0 : fail_with(error);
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
