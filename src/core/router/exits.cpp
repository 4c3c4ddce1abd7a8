#include "src/core/router/exits.hpp"

namespace madmux {

std::optional<Kind> Exits::enter(PortId port, Origin origin, ClientId sender, const Envelope& envelope) {
  const auto kind = kind_of(envelope.mad);
  auto& entered = origin == Origin::Client ? counters_.from_clients : counters_.from_fabric;
  if (kind) ++entered[static_cast<size_t>(*kind)];
  if (!kind) count_drop(port, origin, sender, Reason::NotCm, envelope);
  return kind;
}

Transit Exits::generate(PortId port, const Envelope& envelope, Instant now, ClientId in_name_of) {
  const Kind kind = known_kind(envelope.mad);
  ++counters_.generated[static_cast<size_t>(kind)];
  return {port, Origin::Daemon, in_name_of, kind, envelope, now};
}

Refusal Exits::transmit(const Transit& transit) {
  const Refusal refusal = outputs_.transmit(transit.port, transit.envelope, transit.payer);
  record(transit, refusal ? Fate::Dropped : Fate::Transmitted, refusal);
  return refusal;
}

Refusal Exits::deliver(const Transit& transit, ClientId receiver, const Envelope& translated) {
  const Refusal refusal = outputs_.deliver(receiver, transit.port, translated, transit.sender);
  record(transit, refusal ? Fate::Dropped : Fate::Delivered, refusal, receiver);
  return refusal;
}

Refusal Exits::drop(const Transit& transit, Reason reason) {
  record(transit, Fate::Dropped, reason);
  return reason;
}

void Exits::record(const Transit& transit, Fate fate, Refusal reason, ClientId receiver) {
  const auto kind = static_cast<size_t>(transit.kind);
  if (fate == Fate::Delivered) ++counters_.delivered[kind];
  if (fate == Fate::Transmitted) ++counters_.transmitted[kind];
  if (fate == Fate::Answered) ++counters_.answered[kind];
  if (reason) ++(fate == Fate::Dropped ? counters_.dropped : counters_.refused)[static_cast<size_t>(*reason)];
  outputs_.observe({transit.port, transit.origin, transit.sender, fate, receiver, reason, &transit.envelope,
                    transit.payer});
}

void Exits::count_drop(PortId port, Origin origin, ClientId client, Reason reason, const Envelope& envelope) {
  ++counters_.dropped[static_cast<size_t>(reason)];
  const bool sent = origin == Origin::Client;
  outputs_.observe(
      {port, origin, sent ? client : kNoClient, Fate::Dropped, sent ? kNoClient : client, reason, &envelope});
}

}  // namespace madmux
