#include "src/proxy/owner_socket.hpp"

#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>

#include "proto/socket_name.hpp"
#include "src/base/received_datagram.hpp"
#include "src/proxy/system.hpp"

namespace madmux::proxy {
namespace {

// The kernel doubles it. That holds the longest message, and bounds what waits in each direction.
constexpr int kSocketBufferBytes = 104 * 1024;

// Random bytes fill the rest of the address, so that nobody can take the name beforehand.
template <typename Name>
bool bind_name(int socket, const Name& name) {
  sockaddr_un address{AF_UNIX, {}};
  std::array<uint8_t, std::min(sizeof name + 8, (sizeof address.sun_path - Name::kPrefix.size()) / 2)>
      bytes{};
  for (int tries = 0; tries < 16; ++tries) {
    if (::getrandom(bytes.data(), bytes.size(), 0) < 0) return false;
    std::ranges::copy(bytes_of(name), bytes.begin());
    char* end = std::ranges::copy(Name::kPrefix, address.sun_path).out;
    for (const uint8_t byte : bytes) {
      for (const int digit : {byte >> 4, byte & 15}) *end++ = "0123456789abcdef"[digit];
    }
    const auto length = static_cast<socklen_t>(end - reinterpret_cast<char*>(&address));
    if (::bind(socket, reinterpret_cast<sockaddr*>(&address), length) == 0) return true;
    if (errno != EADDRINUSE) break;
  }
  return false;
}

}  // namespace

OwnerSocket::OwnerSocket(const madmux_socket_info& info) {
  int ends[2];
  check_errno(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0);
  ours_.reset(ends[0]);
  theirs_.reset(ends[1]);
  check_may_keep(fd());
  for (const int end : ends)
    check_errno(::setsockopt(end, SOL_SOCKET, SO_SNDBUF, &kSocketBufferBytes, sizeof kSocketBufferBytes) ==
                0);
  // A filter would stay on the socket, and show a later owner's messages to whoever attached it.
  const int on = 1;
  check_errno(::setsockopt(theirs_.get(), SOL_SOCKET, SO_LOCK_FILTER, &on, sizeof on) == 0);
  check_errno(bind_name(theirs_.get(), name_of(info)));
  if (info.listener) ::shutdown(fd(), SHUT_RD);
  if (struct stat status{}; ::fstat(theirs_.get(), &status) == 0) their_inode_ = status.st_ino;
}

void OwnerSocket::name_this_thread(uint32_t qp_number) const {
  ::prctl(PR_SET_NAME, ThreadName{qp_number, their_inode_}.text().data());
}

void OwnerSocket::end(int error) {
  if (std::exchange(has_ended_, true)) return;
  bind_name(fd(), EndName{static_cast<uint8_t>(error)});
  stop_input();
}

void OwnerSocket::stop_input() const {
  ::shutdown(fd(), SHUT_RD);
  // Closing with anything unread would give the holder ECONNRESET ahead of its last messages. Only a datagram
  // has a sender, which tells an empty one from the end.
  for (;;) {
    sockaddr_un sender;
    socklen_t length = sizeof sender;
    const ssize_t got =
        ::recvfrom(fd(), nullptr, 0, MSG_DONTWAIT, reinterpret_cast<sockaddr*>(&sender), &length);
    if (got < 0 ? errno != ECONNRESET : length == 0) return;
  }
}

Command take_command(ByteView& datagram) {
  if (datagram.size() < sizeof(Command)) raise_error(EPROTO);
  const auto command = value_of<Command>(datagram);
  if (command.version != kVersion) raise_error(EPROTONOSUPPORT);
  datagram = datagram.subspan(sizeof command);
  return command;
}

std::optional<Call> receive_call(int socket) {
  std::array<uint8_t, sizeof(Command) + sizeof(Endpoints) + sizeof madmux_private_data::bytes> buffer;
  ReceivedDatagram got = receive_datagram(socket, buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (got.length <= 0) return {};
  if (!got.descriptor) raise_error((got.flags & MSG_CTRUNC) ? EMFILE : ENOTCONN);
  Call call{{}, {}, std::move(got.descriptor)};
  const int error = error_of([&] {
    ByteView datagram(buffer.data(), got.length);
    call.op = take_command(datagram).op;
    if (got.flags & MSG_TRUNC) raise_error(EPROTO);
    call.body.assign(datagram.begin(), datagram.end());
  });
  if (error != 0) send_reply(call.replies.get(), error);
  check_status(error);
  return call;
}

bool send_reply(int to, int error, const madmux_private_data& data, int socket) {
  return send_datagram(to, bytes_of(Reply{error, data}), socket);
}

}  // namespace madmux::proxy
