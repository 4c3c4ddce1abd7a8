#include "client/socket.hpp"

#include <sys/un.h>

#include <cerrno>
#include <climits>

namespace madmux::client {
namespace {

int dial_name(std::string_view name, PrivateFd& socket) {
  if (!socket.open([] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); }))
    return MADMUX_E_SYSTEM;
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const size_t size =
      offsetof(sockaddr_un, sun_path) + name.copy(address.sun_path, sizeof address.sun_path - 1);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), size) == 0) return 0;
  socket.reset();
  switch (errno) {
    case ENOENT:
    case ENOTDIR:
    case ECONNREFUSED: return MADMUX_E_NO_DAEMON;
    case EACCES:
    case EPERM: return MADMUX_E_DENIED;
    case EPROTOTYPE: return MADMUX_E_PROTOCOL;
    case EAGAIN: return kBusy;
    default: return MADMUX_E_SYSTEM;
  }
}

uid_t uid_of_peer(int socket) {
  ucred peer{0, static_cast<uid_t>(-1), 0};
  socklen_t size = sizeof peer;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.uid;
}

}  // namespace

int milliseconds_until(Deadline deadline) {
  if (deadline == Deadline::max()) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT_MAX));
}

int dial(const DaemonAddress& daemon, PrivateFd& socket) {
  const std::string_view path(daemon.path.data(), ::strnlen(daemon.path.data(), daemon.path.size()));
  const int error = dial_name(path, socket);
  if ((error != MADMUX_E_NO_DAEMON && error != MADMUX_E_DENIED) || daemon.key_socket.name == 0) return error;
  if (dial_name(library::abstract_name(daemon.key_socket), socket) == 0 &&
      uid_of_peer(socket.get()) == daemon.key_socket.uid) {
    // The daemon may have started between the two tries, and its first socket gives more rights.
    PrivateFd probe;
    return dial_name(path, probe) == 0 ? dial_name(path, socket) : 0;
  }
  socket.reset();
  return MADMUX_E_NO_DAEMON;
}

bool send_datagram(int socket, const library::Bytes& datagram) {
  return ::send(socket, datagram.data(), datagram.size(), MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

ssize_t receive_datagram(int socket, std::span<uint8_t> buffer, PrivateFd* passed) {
  if (!passed) return ::recv(socket, buffer.data(), buffer.size(), MSG_DONTWAIT);
  ssize_t size = -1;
  passed->open([&] {
    int fd = -1;
    iovec piece{buffer.data(), buffer.size()};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof fd)]{};
    msghdr message{};
    message.msg_iov = &piece;
    message.msg_iovlen = 1;
    message.msg_control = control;
    message.msg_controllen = CMSG_LEN(sizeof fd);
    size = ::recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const cmsghdr* rights = size > 0 ? CMSG_FIRSTHDR(&message) : nullptr;
    if (rights && rights->cmsg_type == SCM_RIGHTS) std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    return fd;
  });
  return size;
}

}  // namespace madmux::client
