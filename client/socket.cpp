#include "client/socket.hpp"

#include <poll.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <climits>

namespace madmux::client {

int milliseconds_until(Deadline deadline) {
  if (deadline == Deadline::max()) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT_MAX));
}

void pause_before_retry() { ::poll(nullptr, 0, 10); }

int dial(const SocketPath& path, PrivateFd& socket) {
  if (!socket.open([] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }))
    return MADMUX_E_SYSTEM;
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  std::memcpy(address.sun_path, path.data(), path.size() - 1);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return 0;
  socket.reset();
  switch (errno) {
    case ENOENT:
    case ENOTDIR:
    case ECONNREFUSED: return MADMUX_E_NO_DAEMON;
    case EACCES:
    case EPERM: return MADMUX_E_DENIED;
    case EPROTOTYPE: return MADMUX_E_PROTOCOL;
    case EAGAIN: return kHungUp;
    default: return MADMUX_E_SYSTEM;
  }
}

int send_request(int socket, const library::Request& request) {
  if (::send(socket, &request, sizeof request, MSG_NOSIGNAL | MSG_DONTWAIT) == sizeof request) return 0;
  if (errno == EAGAIN) return kTimedOut;  // full of calls that a stalled daemon has not read
  return errno == ENOMEM || errno == ENOBUFS ? MADMUX_E_SYSTEM : kHungUp;
}

int receive_reply(int socket, library::Reply& reply, Deadline deadline, int flags) {
  for (;;) {
    pollfd readable{socket, POLLIN, 0};
    const int ready = ::poll(&readable, 1, milliseconds_until(deadline));
    if (ready == 0) return kTimedOut;
    const ssize_t size =
        ready < 0 ? -1 : ::recv(socket, &reply, sizeof reply, flags | MSG_DONTWAIT | MSG_TRUNC);
    if (size < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (ready < 0) return MADMUX_E_SYSTEM;
    if (size <= 0) return kHungUp;
    constexpr library::Preamble kOurs;
    if (static_cast<size_t>(size) < sizeof kOurs || reply.preamble.magic != kOurs.magic)
      return MADMUX_E_PROTOCOL;
    if (reply.preamble != kOurs) return MADMUX_E_VERSION;
    return size == sizeof reply && reply.error <= 0 ? 0 : MADMUX_E_PROTOCOL;
  }
}

int introduce(const SocketPath& path, library::ContextRole role, bool await_restart, Deadline deadline,
              PrivateFd& socket, library::Welcome& welcome) {
  // A daemon that keeps hanging up has no descriptor to spare.
  constexpr int kHangUpsMax = 50;
  for (int hang_ups = 0;; pause_before_retry()) {
    library::Reply reply;
    int result = dial(path, socket);
    if (result == 0)
      result = send_request(socket.get(), {.op = library::Op::Hello, .small = static_cast<uint32_t>(role)});
    if (result == 0)
      result =
          receive_reply(socket.get(), reply, deadline, role == library::ContextRole::HandOff ? MSG_PEEK : 0);
    if (result == 0) {
      welcome = reply.body.welcome;
      return reply.error;
    }
    if (result == kHungUp && ++hang_ups == kHangUpsMax) return MADMUX_E_LIMIT;
    if (result < 0 && !(await_restart && result == MADMUX_E_NO_DAEMON)) return result;
    if (Clock::now() >= deadline) return MADMUX_E_NO_DAEMON;
  }
}

}  // namespace madmux::client
