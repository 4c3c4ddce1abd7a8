#include "client/socket.hpp"

#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "src/base/datagrams.hpp"

namespace madmux::client {

int milliseconds_until(Deadline deadline) {
  if (deadline == Deadline::max()) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT_MAX));
}

int dial(const SocketPath& path, PrivateFd& socket) {
  sockaddr_un address{AF_UNIX, {}};
  const size_t length = ::strnlen(path.data(), path.size());
  if (length >= sizeof address.sun_path) return MADMUX_E_INVALID;
  std::copy_n(path.data(), length, address.sun_path);
  if (!socket.open([] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }))
    return MADMUX_E_SYSTEM;
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return 0;
  socket.reset();
  switch (errno) {
    case ENOENT:
    case ENOTDIR:
    case ECONNREFUSED: return MADMUX_E_NO_DAEMON;
    case EACCES:
    case EPERM: return MADMUX_E_DENIED;
    case EPROTOTYPE: return MADMUX_E_PROTOCOL;
    case EAGAIN: return MADMUX_E_LIMIT;  // thousands are waiting to be accepted
    default: return MADMUX_E_SYSTEM;
  }
}

bool is_daemon_listening(const SocketPath& path) {
  PrivateFd probe;
  return dial(path, probe) != MADMUX_E_NO_DAEMON;
}

int knock(int entrance, PrivateFd& socket) {
  PrivateFd far_end;
  if (!socket.open_pair(far_end)) return MADMUX_E_SYSTEM;
  // The daemon compares the sender with the socket's maker. By itself, the kernel would name the real user.
  const ucred sender{::getpid(), ::geteuid(), ::getegid()};
  const library::Bytes datagram = library::datagram_of(library::Knock{});
  if (send_datagram(entrance, datagram, far_end.get(), sender.uid != ::getuid() ? &sender : nullptr))
    return 0;
  socket.reset();
  if (errno == EAGAIN) return MADMUX_E_LIMIT;
  return errno == EPIPE || errno == ECONNRESET ? MADMUX_E_TAKEN : MADMUX_E_SYSTEM;
}

}  // namespace madmux::client
