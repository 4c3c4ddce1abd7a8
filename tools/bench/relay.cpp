#include <poll.h>
#include <sys/socket.h>

#include "proto/qemu_frame.hpp"
#include "proto/wire.hpp"
#include "src/base/unix_socket.hpp"
#include "tools/bench/subject.hpp"

namespace madmux::bench {

void run_relay(const std::string& guest_path, const std::string& wire_path) {
  const auto listener = listen_unix(guest_path, SOCK_STREAM, 0600, {});
  const UniqueFd wire = connect_unix(wire_path, SOCK_SEQPACKET);
  if (!listener || !wire) ::_exit(1);
  std::vector<pollfd> watched{{listener->get(), POLLIN, 0}, {wire.get(), POLLIN, 0}};
  std::array<int, 256> guest_by_last_byte{};
  QemuFrameBytes bytes;
  while (::poll(watched.data(), watched.size(), -1) > 0) {
    if (watched[1].revents) {
      const ssize_t size = ::recv(wire.get(), bytes.data(), bytes.size(), 0);
      const auto envelope = decode_wire({bytes.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))});
      if (!envelope) break;
      bytes = QemuFrame::carrying(envelope->destination, envelope->source, envelope->mad).encode();
      ::send(guest_by_last_byte[envelope->destination.bytes.back()], bytes.data(), bytes.size(), 0);
    }
    for (size_t i = 2; i < watched.size(); ++i) {
      const int guest = watched[i].fd;
      if (!watched[i].revents) continue;
      if (::recv(guest, bytes.data(), bytes.size(), MSG_WAITALL) <= 0) ::_exit(0);
      const QemuFrame frame = QemuFrame::decode(bytes);
      guest_by_last_byte[frame.guest_gid.bytes.back()] = guest;
      const WireDatagram datagram = encode_wire({.source = frame.guest_gid, .mad = frame.mad});
      if (frame.op == FrameOp::Mad) ::send(wire.get(), datagram.data(), datagram.size(), 0);
      ::send(guest, QemuFrame{.type = FrameType::Reply}.encode().data(), kQemuFrameSize, 0);
    }
    if (watched[0].revents) watched.push_back({::accept(listener->get(), nullptr, nullptr), POLLIN, 0});
  }
  ::_exit(0);
}

}  // namespace madmux::bench
