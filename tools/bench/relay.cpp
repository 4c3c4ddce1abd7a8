#include <sys/epoll.h>
#include <sys/socket.h>

#include "proto/qemu_frame.hpp"
#include "proto/wire.hpp"
#include "src/base/unix_socket.hpp"
#include "tools/bench/subject.hpp"

namespace madmux::bench {
namespace {

constexpr size_t kBatch = 128;

// Datagrams that cross the wire in one system call.
struct WireBatch {
  WireBatch() {
    for (size_t i = 0; i < kBatch; ++i) {
      parts[i] = {datagrams[i].data(), datagrams[i].size()};
      messages[i].msg_hdr.msg_iov = &parts[i];
      messages[i].msg_hdr.msg_iovlen = 1;
    }
  }

  std::array<WireDatagram, kBatch> datagrams{};
  std::array<iovec, kBatch> parts{};
  std::array<mmsghdr, kBatch> messages{};
};

class Relay {
 public:
  Relay(int listener, int wire) : listener_(listener), wire_(wire) {
    watch(listener);
    watch(wire);
  }

  void take_turn() {
    std::array<epoll_event, kBatch> events;
    const int count = ::epoll_wait(epoll_, events.data(), events.size(), -1);
    unsigned outbound = 0;
    for (int i = 0; i < count; ++i) {
      const int fd = events[i].data.fd;
      if (fd == listener_) watch(::accept(listener_, nullptr, nullptr));
      if (fd == wire_) read_wire(count == 1 ? 1 : kBatch);
      if (fd != listener_ && fd != wire_) outbound += read_guest(fd, out_.datagrams[outbound]);
    }
    if (outbound > 0) ::sendmmsg(wire_, out_.messages.data(), outbound, 0);
  }

 private:
  void watch(int fd) const {
    epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
    ::epoll_ctl(epoll_, EPOLL_CTL_ADD, fd, &event);
  }

  void read_wire(unsigned most) {
    const int count = ::recvmmsg(wire_, in_.messages.data(), most, MSG_DONTWAIT, nullptr);
    for (int i = 0; i < count; ++i) {
      const auto envelope = decode_wire(std::span(in_.datagrams[i]).first(in_.messages[i].msg_len));
      if (!envelope) ::_exit(0);
      const QemuFrameBytes bytes =
          QemuFrame::carrying(envelope->destination, envelope->source, envelope->mad).encode();
      ::send(guest_by_last_byte_[envelope->destination.bytes.back()], bytes.data(), bytes.size(), 0);
    }
  }

  // True if the frame held a MAD.
  bool read_guest(int guest, WireDatagram& datagram) {
    QemuFrameBytes bytes;
    if (::recv(guest, bytes.data(), bytes.size(), MSG_WAITALL) <= 0) ::_exit(0);
    const QemuFrame frame = QemuFrame::decode(bytes);
    guest_by_last_byte_[frame.guest_gid.bytes.back()] = guest;
    datagram = encode_wire({.source = frame.guest_gid, .mad = frame.mad});
    ::send(guest, reply_.data(), reply_.size(), 0);
    return frame.op == FrameOp::Mad;
  }

  const int listener_, wire_, epoll_ = ::epoll_create1(0);
  const QemuFrameBytes reply_ = QemuFrame{.type = FrameType::Reply}.encode();
  std::array<int, 256> guest_by_last_byte_{};
  WireBatch in_, out_;
};

}  // namespace

void run_relay(const std::string& guest_path, const std::string& wire_path) {
  const auto listener = listen_unix(guest_path, SOCK_STREAM, 0600, {});
  const UniqueFd wire = connect_unix(wire_path, SOCK_SEQPACKET);
  if (!listener || !wire) ::_exit(1);
  for (Relay relay(listener->get(), wire.get());;) relay.take_turn();
}

}  // namespace madmux::bench
