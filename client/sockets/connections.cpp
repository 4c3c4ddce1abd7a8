// Listening, accepting and connecting.

#include <poll.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "client/sockets/commands.hpp"
#include "src/base/received_datagram.hpp"

namespace madmux::sockets {
namespace {

constexpr size_t kPrivateBytesMax = sizeof madmux_private_data::bytes;

// Why a socket has closed without a reply.
int cause_of_silence(int socket) {
  const int error = madmux_socket_error(socket);
  return error > 0 ? error : ECONNABORTED;
}

// Gives 0, with the socket that came with the reply, if any.
int take_reply(int from, madmux_private_data* data, UniqueFd& socket) {
  proxy::Reply reply;
  ReceivedDatagram got = receive_datagram(from, &reply, sizeof reply, 0);
  if (data) *data = reply.data;
  if (got.length < 0) return -1;
  if (got.length == 0) return fail_with(cause_of_silence(from));
  if (got.length != sizeof reply) return fail_with(EPROTO);
  if (reply.error != 0) return fail_with(reply.error);
  if (!got.descriptor && (got.flags & MSG_CTRUNC)) return fail_with(EMFILE);
  socket = std::move(got.descriptor);
  return 0;
}

// For replies that do not depend on the peer, so that a signal leaves no outcome unknown.
int await_reply(int from, UniqueFd& socket) {
  while (take_reply(from, nullptr, socket) != 0) {
    if (errno != EINTR) return -1;
  }
  return 0;
}

// Gives the socket on which the reply will come.
UniqueFd ask(int socket, Op op, ByteView body) {
  SocketPair replies;
  if (!replies.ours || send_command_waiting(socket, {.op = op}, body, replies.theirs.get()) != 0) return {};
  return std::move(replies.ours);
}

bool copy_address(const sockaddr* from, madmux_socket_address& to) {
  if (!from || (from->sa_family != AF_INET && from->sa_family != AF_INET6)) return false;
  std::memcpy(&to, from, from->sa_family == AF_INET ? sizeof to.v4 : sizeof to.v6);
  return true;
}

UniqueFd ask_to_open(int control, Op op, proxy::Endpoints endpoints, const madmux_socket_options* options,
                     ByteView data) {
  if (options) endpoints.options = *options;
  std::array<uint8_t, sizeof endpoints + kPrivateBytesMax> body;
  std::ranges::copy(data, std::ranges::copy(bytes_of(endpoints), body.begin()).out);
  UniqueFd replies = ask(control, op, {body.data(), sizeof endpoints + data.size()});
  if (!replies && (errno == EPIPE || errno == ECONNRESET)) errno = EOWNERDEAD;
  return replies;
}

// Resolves MADMUX_OWN_PROXY.
bool choose_proxy(int& control, UniqueFd& own) {
  if (control != MADMUX_OWN_PROXY) return true;
  own.reset(control = madmux_socket_proxy());
  return control >= 0;
}

int answer(int request, Op op, ByteView data) {
  madmux_socket_info info;
  if (read_info(request, info) != 0) return -1;
  if (info.listener || data.size() > kPrivateBytesMax) return fail_with(EINVAL);
  UniqueFd none;
  const UniqueFd replies = ask(request, op, data);
  if (replies && await_reply(replies.get(), none) == 0) return 0;
  // The request has ended before the proxy read the command, and its socket knows why.
  return errno == EPIPE || errno == EOWNERDEAD ? fail_with(cause_of_silence(request)) : -1;
}

}  // namespace
}  // namespace madmux::sockets

using namespace madmux;
using namespace madmux::sockets;

int madmux_socket_listen(int control, const sockaddr* address, const madmux_socket_options* options) {
  auto endpoints = value_of<proxy::Endpoints>({});
  if (!copy_address(address, endpoints.local)) return fail_with(EAFNOSUPPORT);
  UniqueFd own, listener;
  if (!choose_proxy(control, own)) return -1;
  // A proxy frees a port a moment after close() has returned, so a server that listens again may be early.
  for (int pause_ms = 4;; pause_ms *= 2) {
    const UniqueFd replies = ask_to_open(control, Op::Listen, endpoints, options, {});
    if (replies && await_reply(replies.get(), listener) == 0) return listener.release();
    if (errno != EADDRINUSE || pause_ms > 512) return -1;
    ::poll(nullptr, 0, pause_ms);
  }
}

int madmux_socket_next(int from, madmux_private_data* data) {
  UniqueFd socket;
  if (madmux_socket_info info; read_info(from, info) == 0 && !info.listener) return fail_with(EINVAL);
  if (take_reply(from, data, socket) != 0) return -1;
  return socket ? socket.release() : fail_with(EPROTO);
}

int madmux_socket_accept(int request, const void* data, size_t length) {
  return answer(request, Op::Accept, view_of(data, length));
}

int madmux_socket_reject(int request, const void* data, size_t length) {
  return answer(request, Op::Reject, view_of(data, length));
}

int madmux_socket_start_connect(int control, const sockaddr* source, const sockaddr* destination,
                                const madmux_socket_options* options, const void* data, size_t length) {
  auto endpoints = value_of<proxy::Endpoints>({});
  if (!copy_address(destination, endpoints.peer) || (source && !copy_address(source, endpoints.local)))
    return fail_with(EAFNOSUPPORT);
  if (length > kPrivateBytesMax) return fail_with(EINVAL);
  UniqueFd own;
  if (!choose_proxy(control, own)) return -1;
  return ask_to_open(control, Op::Connect, endpoints, options, view_of(data, length)).release();
}

int madmux_socket_connect(int control, const sockaddr* source, const sockaddr* destination,
                          const madmux_socket_options* options, const void* data, size_t length,
                          madmux_private_data* answer) {
  const UniqueFd pending(madmux_socket_start_connect(control, source, destination, options, data, length));
  return pending ? madmux_socket_next(pending.get(), answer) : -1;
}
