// Messages with immediate data or a key, and empty ones.

#include <sys/eventfd.h>

#include "client/sockets/commands.hpp"
#include "src/base/received_datagram.hpp"

using namespace madmux;
using namespace madmux::sockets;

ssize_t madmux_socket_send(int socket, const void* data, size_t length, const madmux_message* details,
                           int flags) {
  madmux_socket_info info;
  if (read_info(socket, info) != 0) return -1;
  if (const int error = proxy::check_send(info, length, details ? details->flags : 0))
    return fail_with(error);
  if (!details || details->flags == 0) return ::send(socket, data, length, flags | MSG_NOSIGNAL);

  const UniqueFd any(::eventfd(0, EFD_CLOEXEC));
  const Command command{
      .op = Op::Send, .flags = static_cast<uint16_t>(details->flags), .value = details->value};
  if (!any || send_command(socket, command, view_of(data, length), any.get(), flags) != 0) return -1;
  return static_cast<ssize_t>(length);
}

ssize_t madmux_socket_recv(int socket, void* data, size_t length, madmux_message* details, int flags) {
  ReceivedDatagram got = receive_datagram(socket, data, length, flags);
  // If the proxy dies with something unread, the kernel reports that ahead of the messages that are left.
  // And a last message can follow the first end of file.
  const bool may_be_end = got.length == 0 && !got.descriptor && !(got.flags & (MSG_CTRUNC | MSG_TRUNC));
  if (may_be_end || (got.length < 0 && errno == ECONNRESET))
    got = receive_datagram(socket, data, length, flags);
  if (got.length < 0) return -1;

  madmux_message found{};
  const bool has_details = got.descriptor && ::pread(got.descriptor.get(), &found, sizeof found, 0) > 0;
  if (!has_details && (got.flags & MSG_CTRUNC)) found.flags |= MADMUX_DETAILS_LOST;
  if (got.flags & MSG_TRUNC) found.flags |= MADMUX_TRUNCATED;
  if (got.length == 0 && !has_details && found.flags == 0) {
    if (const int error = madmux_socket_error(socket)) return error > 0 ? fail_with(error) : -1;
    found.flags = MADMUX_END;
  }
  if (details) *details = found;
  return got.length;
}
