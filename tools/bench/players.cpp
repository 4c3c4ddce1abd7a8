#include "tools/bench/players.hpp"

#include <sys/socket.h>

#include <cstring>
#include <stdexcept>

#include "proto/wire.hpp"

namespace madmux::bench {
namespace {

constexpr uint16_t kPort = 7471;

void write_all(int socket, std::span<const uint8_t> bytes) {
  if (::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL) != static_cast<ssize_t>(bytes.size())) {
    throw std::runtime_error("the multiplexer has stopped reading");
  }
}

std::optional<Envelope> receive_datagram(int wire, int flags) {
  WireDatagram datagram;
  const ssize_t size = ::recv(wire, datagram.data(), datagram.size(), flags);
  return size > 0 ? decode_wire(std::span(datagram).first(size)) : std::nullopt;
}

Gid numbered_gid(uint8_t subnet, unsigned number) {
  Gid gid{{0x20, 0x01, 0x0d, 0xb8, 0, subnet}};
  gid.bytes[8] = subnet;
  gid.bytes[14] = static_cast<uint8_t>(number >> 8);
  gid.bytes[15] = static_cast<uint8_t>(number);
  return gid;
}

}  // namespace

Gid guest_gid(unsigned number) { return numbered_gid(1, number); }

Gid peer_gid(unsigned number) { return numbered_gid(2, number); }

Guest::Guest(const Subject& subject, unsigned number)
    : number_(number),
      gid_(guest_gid(number)),
      gid_index_(subject.gid_index(gid_)),
      socket_(subject.connect()) {
  ask(FrameOp::Register, gid_);
}

void Guest::ask(FrameOp op, const Gid& gid) const {
  write_all(socket(), QemuFrame{.op = op, .guest_gid = gid}.encode());
  read_reply();
}

// rdmacm-mux sends a MAD to the address in its frame. QEMU puts the guest's own there, which reaches no other
// host.
QemuFrameBytes Guest::frame_for(const Mad& mad) const {
  constexpr size_t kGidIndex = 69;
  QemuFrameBytes bytes = QemuFrame::carrying(gid_, gid_index_ ? peer_gid(0) : gid_, mad).encode();
  bytes[kGidIndex] = gid_index_.value_or(0);
  return bytes;
}

Mad Guest::make_req(uint32_t id, const Gid& destination) const {
  Mad mad = make_message(Kind::Req, id, id);
  mad.set(req::service_id, ip_service_id(PortSpace::Tcp, kPort));
  mad.set(req::ca_guid, number_);
  mad.set(req::qpn, id);
  mad.set(req::remote_cm_timeout, 20);
  mad.set(req::local_cm_timeout, 20);
  mad.set(req::ack_timeout, 19);
  mad.set(req::max_cm_retries, 15);
  mad.set(req::local_gid, gid_);
  mad.set(req::remote_gid, destination);
  write_ip_header(mad, {gid_, destination, 1});
  return mad;
}

void Guest::write(const Mad& mad) const { write_all(socket(), frame_for(mad)); }

QemuFrame Guest::read() const {
  QemuFrameBytes bytes;
  if (::recv(socket(), bytes.data(), bytes.size(), MSG_WAITALL) != kQemuFrameSize) {
    throw std::runtime_error("a guest waited in vain for a frame");
  }
  const QemuFrame frame = QemuFrame::decode(bytes);
  if (frame.error != FrameError::Ok) throw std::runtime_error("a guest's request was refused");
  return frame;
}

void Guest::read_reply() const {
  if (read().type != FrameType::Reply) throw std::runtime_error("a guest got a MAD in place of a reply");
}

Mad Guest::read_mad() const {
  for (;;) {
    if (const QemuFrame frame = read(); frame.type == FrameType::Request) return frame.mad;
  }
}

std::vector<Guest> add_guests(const Subject& subject, unsigned first, unsigned count) {
  std::vector<Guest> guests;
  guests.reserve(count);
  for (unsigned number = first; number < first + count; ++number) guests.emplace_back(subject, number);
  return guests;
}

OwnedContext open_context(const Subject& subject, uint32_t flags) {
  const Guest served(subject, 0);  // so the daemon is ready
  madmux_options options{};
  options.runtime_dir = subject.runtime_dir().c_str();
  options.flags = flags;
  madmux_context* opened = nullptr;
  check_call(madmux_open(&options, &opened));
  return {opened, madmux_close};
}

void check_call(int result) {
  if (result < 0) throw std::runtime_error(std::string("libmadmux: ") + madmux_strerror(result));
}

madmux_address service_at(const Gid& gid) {
  madmux_address address{.in6 = {AF_INET6, htons(kPort), 0, {}, 0}};
  std::memcpy(&address.in6.sin6_addr, gid.bytes.data(), gid.bytes.size());
  return address;
}

Envelope read_wire(const Subject& subject) {
  const auto envelope = receive_datagram(subject.wire(), 0);
  if (!envelope) throw std::runtime_error("the wire waited in vain for a MAD");
  return *envelope;
}

std::optional<Envelope> try_read_wire(const Subject& subject) {
  return receive_datagram(subject.wire(), MSG_DONTWAIT);
}

void answer_on_wire(const Subject& subject, const Envelope& asked, const Mad& answer) {
  write_all(subject.wire(), encode_wire(answer_to(asked, answer)));
}

// It takes the requester's QPN for its own ID, so a repeated REQ gets the same answer.
void play_listener(const Subject& subject) {
  while (const auto heard = try_read_wire(subject)) {
    if (kind_of(heard->mad) == Kind::Req)
      answer_on_wire(subject, *heard, make_rep_for(heard->mad, heard->mad.get32(req::qpn), 1));
    if (kind_of(heard->mad) == Kind::Dreq) answer_on_wire(subject, *heard, make_drep_for(heard->mad));
  }
}

Mad make_rep_for(const Mad& req, uint32_t id, uint64_t guid) {
  Mad mad = make_message(Kind::Rep, req.get(header::tid), id, req.get32(header::local_id));
  mad.set(rep::qpn, id);
  mad.set(rep::ca_guid, guid);
  return mad;
}

Mad make_rtu_for(const Mad& rep) {
  return make_message(Kind::Rtu, rep.get(header::tid), rep.get32(header::remote_id),
                      rep.get32(header::local_id));
}

Mad establish(const Subject& subject, const Guest& guest, uint32_t count) {
  constexpr uint32_t kBatch = 64;  // within the sockets' buffers
  constexpr uint64_t kPeerGuid = 1U << 20;
  Mad last;
  for (uint32_t done = 0; done < count; done += kBatch) {
    const uint32_t batch = std::min(kBatch, count - done);
    for (uint32_t i = 1; i <= batch; ++i) guest.write(guest.make_req(done + i, peer_gid(0)));
    for (uint32_t i = 0; i < batch; ++i) guest.read_reply();
    for (uint32_t i = 0; i < batch; ++i) {
      const Envelope req = read_wire(subject);
      answer_on_wire(subject, req, make_rep_for(req.mad, req.mad.get32(header::local_id), kPeerGuid));
    }
    std::vector<Mad> reps(batch);
    for (Mad& rep : reps) rep = guest.read_mad();
    for (const Mad& rep : reps) guest.write(make_rtu_for(rep));
    for (uint32_t i = 0; i < batch; ++i) guest.read_reply();
    for (uint32_t i = 0; i < batch; ++i) read_wire(subject);
    last = reps.back();
  }
  return last;
}

}  // namespace madmux::bench
