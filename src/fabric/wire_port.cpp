#include "src/fabric/wire_port.hpp"

#include <poll.h>
#include <sys/socket.h>

#include "proto/wire.hpp"
#include "src/base/unix_socket.hpp"

namespace madmux {
namespace {

class WireTransmitter : public Transmitter {
 public:
  explicit WireTransmitter(int socket) : socket_(socket) {}

  Refusal send(const Envelope& envelope) override {
    for (pollfd writable{socket_, POLLOUT, 0};; ::poll(&writable, 1, -1)) {
      if (const auto result = try_send(envelope)) return *result;
    }
  }

  std::optional<Refusal> try_send(const Envelope& envelope) override {
    const WireDatagram datagram = encode_wire(envelope);
    if (::send(socket_, datagram.data(), datagram.size(), MSG_NOSIGNAL) >= 0)
      return std::make_optional<Refusal>();
    if (errno == EAGAIN || errno == EINTR) return std::nullopt;
    return std::make_optional<Refusal>(Reason::PortDown);
  }

 private:
  int socket_;
};

class WirePort : public Port {
 public:
  WirePort(PortInfo info, UniqueFd socket) : info_(std::move(info)), socket_(std::move(socket)) {}

  int receive_fd() const override { return socket_.get(); }

  Reception receive(Envelope& envelope) override {
    std::array<uint8_t, kWireDatagramSize + 1> buffer;
    const ssize_t size = ::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size < 0) return errno == EAGAIN || errno == EINTR ? Reception::Nothing : Reception::Gone;
    if (size == 0 && has_ended()) return Reception::Gone;
    const auto decoded = decode_wire(std::span(buffer).first(size));
    if (!decoded) return Reception::BadLength;
    envelope = *decoded;
    return Reception::Mad;
  }

  std::unique_ptr<Transmitter> open_transmitter() override {
    return std::make_unique<WireTransmitter>(socket_.get());
  }
  // A full wire holds up every peer alike, so more threads would gain nothing.
  size_t max_transmitters() const override { return 1; }
  void interrupt_transmitters() override { ::shutdown(socket_.get(), SHUT_RDWR); }
  Result<PortInfo> query(bool /*reread_gids*/) override { return info_; }

 private:
  // An empty datagram reads like the end of the stream.
  bool has_ended() const {
    pollfd ended{socket_.get(), POLLRDHUP, 0};
    return ::poll(&ended, 1, 0) > 0;
  }

  PortInfo info_;
  UniqueFd socket_;
};

}  // namespace

PortInfo simulated_port_info(const std::string& device, unsigned number, bool has_wire) {
  // A locally administered GUID that follows from the name, so that it is the same after a restart.
  uint64_t guid = 0;
  for (const char letter : device) guid = guid * 131 + static_cast<uint8_t>(letter);
  return {.device = device,
          .number = static_cast<uint8_t>(std::max(number, 1U)),
          .simulated = true,
          .has_fabric = has_wire,
          .open = true,
          .active = true,
          .node_guid = uint64_t{0x026d} << 48 | (guid & 0xffff'ffff'ffff)};
}

Result<std::shared_ptr<Port>> open_wire_port(const PortInfo& info, const std::string& path) {
  if (auto checked = check_socket_path(path); !checked) return tl::unexpected(checked.error());
  UniqueFd socket = connect_unix(path, SOCK_SEQPACKET | SOCK_NONBLOCK);
  if (!socket) {
    return fail("cannot connect to the wire {}: {}; start the test that listens there (SOCK_SEQPACKET) first",
                path, errno_text());
  }
  return std::make_shared<WirePort>(info, std::move(socket));
}

}  // namespace madmux
