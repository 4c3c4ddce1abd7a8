// What a socket's names say, and what its errors mean.

#include <poll.h>
#include <sys/un.h>

#include <cstddef>
#include <cstring>

#include "client/sockets/commands.hpp"
#include "proto/socket_name.hpp"

namespace madmux::sockets {
namespace {

// `get_name` is getsockname or getpeername. If that works but the name is another, errno is 0.
template <typename Name>
std::optional<Name> read_name(int socket, decltype(::getsockname)* get_name) {
  sockaddr_un address{};
  socklen_t length = sizeof address;
  if (get_name(socket, reinterpret_cast<sockaddr*>(&address), &length) != 0) return {};
  errno = 0;
  if (address.sun_family != AF_UNIX) return {};
  return proxy::parse_name<Name>({address.sun_path, sizeof address.sun_path});
}

}  // namespace

int read_info(int socket, madmux_socket_info& info) {
  const auto name = read_name<proxy::InfoName>(socket, ::getsockname);
  if (!name) return fail_with(errno != 0 ? errno : ENOTSOCK);
  info = info_of(*name);
  return 0;
}

}  // namespace madmux::sockets

int madmux_socket_query(int socket, madmux_socket_info* info) {
  ucred creator{};
  socklen_t length = sizeof creator;
  if (madmux::sockets::read_info(socket, *info) != 0) return -1;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &creator, &length) != 0) return -1;
  info->proxy_pid = creator.pid;
  return 0;
}

int madmux_socket_error(int socket) {
  // The proxy names its end before it closes it, so a hang-up that is seen first and has no name is its
  // death.
  pollfd state{socket, 0, 0};
  if (::poll(&state, 1, 0) < 0) return -1;
  if (const auto name = madmux::sockets::read_name<madmux::proxy::EndName>(socket, ::getpeername))
    return name->error;
  if (errno != 0) return -1;
  return (state.revents & POLLHUP) ? EOWNERDEAD : 0;
}

const char* madmux_socket_strerror(int error) {
  switch (error) {
    case ENOPKG: return "madmux-proxy is not in the folder madmux beside libmadmux; install madmux";
    case ENOEXEC: return "madmux-proxy did not start; see its message on standard error";
    case ESRCH: return "no proxy listens at $MADMUX_PROXY; start its socket unit, or unset the variable";
    case EOWNERDEAD: return "the proxy has died, and its connections with it; listen or connect again";
    case ENODEV:
      return "no RDMA device has that address, or the device or its CM is gone; see `rdma link` and "
             "`madmuxctl doctor`";
    case ENOMEM:
      return "the proxy cannot lock more memory; raise its RLIMIT_MEMLOCK (ulimit -l, or LimitMEMLOCK=), or "
             "use fewer receives and smaller regions";
    case EDQUOT:
      return "the connection has all the regions or offers that it may; free some, or raise region_mib";
    case EMFILE: return "this process or the proxy has no free descriptor; raise RLIMIT_NOFILE";
    case ETOOMANYREFS: return "this user has too many descriptors in flight; raise RLIMIT_NOFILE";
    case EMSGSIZE: return "a message is longer than its receiver takes; raise message_bytes, or send less";
    case ENOBUFS: return "too many completions are uncollected, or a quota of madmuxd is used up";
    case EREMOTEIO: return "the peer refused a message, READ or WRITE; check its length, address and key";
    case EFAULT: return "the range is outside the region";
    case EOPNOTSUPP:
      return "iWARP has no immediate data, or the peer allows no READ; see madmux_socket_query()";
    case ENOTSOCK: return "the descriptor is not an RDMA socket";
    case ENOTCONN: return "the request was used before madmux_socket_accept()";
    case EPROTO: return "the proxy and a holder of the socket did not understand each other";
    case EPROTONOSUPPORT: return "the proxy is of another version than libmadmux; start a new one";
    case EPIPE: return "the connection has ended; madmux_socket_error() says why";
    case ECONNABORTED: return "the request was withdrawn or rejected before it was accepted";
    case ETIMEDOUT: return "the peer does not answer, or takes no more messages";
    case EIO: return "the QP has failed: the peer broke the protocol, or sent more than its credits";
    default: return std::strerror(error);
  }
}
