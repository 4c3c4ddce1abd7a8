#pragma once

// CM exchanges through a daemon, over any link: a GuestLink or a WireLink. An End builds the messages and
// follows the IDs. Whatever goes wrong throws std::runtime_error, which GoogleTest reports as a failure.
//
//   TestDaemon daemon({.wire = true});
//   GuestLink guest = daemon.guest(gid("192.0.2.10"));
//   End active{.gid = gid("192.0.2.10"), .id = 7, .peer_gid = gid("192.0.2.2")};
//   End passive{.gid = gid("192.0.2.2"), .id = 9};
//   establish(guest, active, daemon.wire(), passive);

#include <fmt/format.h>

#include "proto/describe.hpp"
#include "tools/sim/end.hpp"
#include "tools/sim/links.hpp"

namespace madmux::test {

using sim::End;

inline void send(sim::WireLink& wire, const Envelope& envelope) { wire.send(envelope); }

inline void send(sim::GuestLink& guest, const Envelope& envelope) {
  if (const FrameError reply = guest.send(envelope); reply != FrameError::Ok) {
    throw std::runtime_error(
        fmt::format("the daemon replied {} to {}", static_cast<unsigned>(reply), describe(envelope.mad)));
  }
}

template <typename Link>
void send(Link& link, const End& end, Kind kind) {
  send(link, end.make(kind));
}

// The link's next MAD, which must be of this kind.
template <typename Link>
Envelope expect(Link& link, Kind kind) {
  const std::optional<Envelope> envelope = link.receive(sim::kTimeout);
  if (envelope && kind_of(envelope->mad) == kind) return *envelope;
  throw std::runtime_error(
      fmt::format("expected {}, got {}", name_of(kind), envelope ? describe(envelope->mad) : "nothing"));
}

// Likewise, and it must be meant for `end`, which learns from it.
template <typename Link>
Envelope expect(Link& link, End& end, Kind kind) {
  const Envelope envelope = expect(link, kind);
  const Mad& mad = envelope.mad;
  const uint32_t own_id = mad.get32(kind == Kind::SidrRep ? header::local_id : header::remote_id);
  const bool withdrawal = kind == Kind::Rej && is_timeout_rej(mad) && own_id == 0;
  const bool from_peer =
      !end.has_peer_id || kind == Kind::SidrRep || mad.get32(header::local_id) == end.peer_id;
  if (envelope.destination != end.gid ||
      (!is_request(kind) &&
       (envelope.source != end.peer_gid || !from_peer || (own_id != end.id && !withdrawal)))) {
    throw std::runtime_error(fmt::format("{} from {} to {} is not for ID {:#x} of {}", describe(mad),
                                         envelope.source.to_string(), envelope.destination.to_string(),
                                         end.id, end.gid.to_string()));
  }
  end.learn(envelope);
  return envelope;
}

template <typename From, typename To>
Envelope pass(Kind kind, From& from, const End& sender, To& to, End& recipient) {
  send(from, sender, kind);
  return expect(to, recipient, kind);
}

template <typename From, typename To>
void establish(From& from, End& active, To& to, End& passive) {
  pass(Kind::Req, from, active, to, passive);
  pass(Kind::Rep, to, passive, from, active);
  pass(Kind::Rtu, from, active, to, passive);
}

template <typename From, typename To>
void disconnect(From& from, End& closer, To& to, End& other) {
  pass(Kind::Dreq, from, closer, to, other);
  pass(Kind::Drep, to, other, from, closer);
}

// A guest asks itself by SIDR and answers. That ends the hold on a new guest's MADs; and as MADs keep their
// order, it throws if any other was waiting, which proves "nothing came" without a sleep.
inline void end_hold(sim::GuestLink& guest, const Gid& address) {
  static uint32_t next_id = 0xfff00000;
  End asker{
      .gid = address, .id = next_id++, .peer_gid = address, .service_id = ip_service_id(PortSpace::Udp, 7)};
  End answerer{.gid = address, .id = next_id++};
  pass(Kind::SidrReq, guest, asker, guest, answerer);
  pass(Kind::SidrRep, guest, answerer, guest, asker);
}

inline void expect_nothing_waiting(sim::GuestLink& guest, const Gid& address) { end_hold(guest, address); }

// Returns once the daemon has dealt with all that the wire carried before, and throws if it sent anything.
inline void expect_nothing_waiting(sim::WireLink& wire) {
  End stranger{.gid = *Gid::parse("203.0.113.1"), .id = 1, .peer_gid = *Gid::parse("203.0.113.2")};
  send(wire, stranger, Kind::Req);
  expect(wire, stranger, Kind::Rej);
}

}  // namespace madmux::test
