#include "tests/fuzz/core.hpp"

#include "proto/describe.hpp"
#include "proto/wire.hpp"
#include "src/base/text.hpp"

namespace madmux::fuzz {
namespace {

constexpr unsigned kGuests = 2, kHost = 2, kAddresses = 5, kTurnsMax = 100'000;

Gid address(unsigned number) {
  const std::array<uint8_t, 4> ip{192, 0, 2, static_cast<uint8_t>(1 + number)};
  return Gid::from_ipv4(ip.data());
}

}  // namespace

Core::Core() : router_(*this, 1, {4, 8, 24}), cm_(router_, *this, 2, {16, 24, 4}) {
  router_.set_port(0, {.device = "sim0", .simulated = true, .open = true, .active = true, .node_guid = 1});
  for (unsigned guest = 0; guest < kGuests; ++guest) {
    router_.add_client(kGuest + guest, 0, guest);
    router_.register_gid(kGuest + guest, address(guest));
  }
  for (const ClientId context : {kProgram, kProgram + 1, kParcel}) {
    const auto role = context == kParcel ? library::ContextRole::HandOff : library::ContextRole::Program;
    cm_.open_context({context, {}}, role, {.uid = context == kProgram + 1}, now_);
  }
  for (unsigned own = 0; own < kAddresses; ++own) {
    for (unsigned peer = 0; own != kHost && peer < kAddresses; ++peer) {
      ends_.push_back({.gid = address(own), .id = 1 + peer, .peer_gid = address(peer)});
    }
  }
}

Core::~Core() {
  for (unsigned guest = 0; guest < kGuests; ++guest) router_.remove_client(kGuest + guest, now_);
  for (const ClientId context : {kProgram, kProgram + 1, kParcel}) cm_.close_context(context, now_);
  pass_time(std::chrono::hours(24 * 30));
  require(router_.routes().empty() && router_.routes().lease_count() == 0, "the router drains");
  require(cm_.is_empty() && cm_.contexts().empty(), "the CM drains");
  require(router_.accounts().used(0) == 0 && router_.accounts().used(1) == 0, "users are refunded");
}

Gid Core::pick_gid(Input& input) { return address(input.below(kAddresses)); }

void Core::pass_time(Duration time) {
  const Instant end = now_ + time;
  for (unsigned turn = 0;; ++turn) {
    require(turn < kTurnsMax, "timers do not spin");
    const Instant next = std::min(router_.next_deadline(), cm_.next_deadline());
    if (next > end) break;
    now_ = std::max(now_, next);
    router_.advance(now_);
    cm_.advance(now_);
  }
  now_ = end;
}

void Core::play_mad(Input& input) {
  sim::End& end = pick_end(input);
  const auto kind = static_cast<Kind>(input.below(kKindCount));
  if (is_request(kind))
    end.service_id = ip_service_id(kind == Kind::Req ? PortSpace::Tcp : PortSpace::Udp, 7471);
  WireDatagram datagram = encode_wire(end.make(kind));
  input.damage(datagram);
  const Envelope envelope = decode_wire(datagram).value_or(Envelope{});
  const std::string words = describe(envelope.mad);
  require(printable(words) == words, "a MAD's description is safe to print");
  if (const ClientId guest = router_.owner_of(0, end.gid); guest == kGuest || guest == kGuest + 1) {
    router_.send(guest, 0, {.source = envelope.source, .mad = envelope.mad}, now_);
  } else {
    router_.receive(0, envelope, now_);
  }
  pass_time({});
}

library::Reply Core::call(ClientId context, const library::Request& request) {
  const library::Reply reply = cm_.call(context, request, now_);
  require(reply.error <= 0 && reply.sequence == request.sequence, "a call gets its own reply");
  pass_time({});
  return reply;
}

void Core::teach_ends(const Envelope& envelope) {
  for (sim::End& end : ends_) {
    if (end.gid == envelope.destination && end.peer_gid == envelope.source) end.learn(envelope);
  }
}

Refusal Core::deliver(ClientId receiver, PortId port, const Envelope& envelope, ClientId /*sender*/) {
  const ClientId owner = router_.owner_of(port, envelope.destination);
  require(receiver == (owner == kNoClient ? kHostClient : owner), "a MAD goes to the owner of its GID");
  teach_ends(envelope);
  return receiver == kGuest || receiver == kGuest + 1 ? Refusal{} : cm_.deliver(receiver, port, envelope);
}

Refusal Core::transmit(PortId /*port*/, const Envelope& envelope, ClientId /*sender*/) {
  require(kind_of(envelope.mad).has_value(), "only CM MADs reach the fabric");
  teach_ends(envelope);
  return {};
}

}  // namespace madmux::fuzz
