#include "src/core/router/arrivals.hpp"

#include "src/core/router/transitions.hpp"

namespace madmux {

void Arrivals::receive(PortId port, const Envelope& envelope, Instant now) {
  const auto kind = exits_.enter(port, Origin::Fabric, kNoClient, envelope);
  if (!kind) return;
  Transit transit{port, Origin::Fabric, kNoClient, *kind, envelope, now};
  if (clients_.port(port).link_layer != LinkLayer::InfiniBand) transit.envelope.path.lid = 0;
  arrive(transit);
}

Refusal Arrivals::forward(Transit& transit, bool local) {
  if (!local) return exits_.transmit(transit);
  arrive(transit);
  return {};
}

// Answers in the name of the recipient of a MAD that has arrived.
void Arrivals::answer(const Transit& transit, const Mad& reply, Refusal why) {
  exits_.record(transit, Fate::Answered, why);
  Transit response = exits_.generate(transit.port, answer_to(transit.envelope, reply), transit.now);
  forward(response, transit.origin != Origin::Fabric);
}

void Arrivals::arrive(Transit& transit) {
  if (is_request(transit.kind)) return arrive_request(transit);

  const RouteId id = find_for_peer(transit);
  const bool from_peer = id != kNone && is_from_peer(transit, routes_[id]);
  if (from_peer && routes_[id].orphan) return arrive_for_orphan(transit, id);
  if (from_peer) return arrive_on_route(transit, id);
  // Another sender gets the same answer whether or not it has guessed a live connection.
  const Refusal wrong_peer = id == kNone ? Refusal{} : Reason::WrongPeer;
  if (transit.kind == Kind::Dreq) return answer(transit, make_drep_for(transit.envelope.mad), wrong_peer);
  exits_.drop(transit, wrong_peer.value_or(Reason::UnknownConnection));
}

bool Arrivals::is_from_peer(const Transit& transit, const Route& route) const {
  const Envelope& envelope = transit.envelope;
  if (route.local != (transit.origin != Origin::Fabric)) return false;
  if (!route.local && route.path.lid != envelope.path.lid) return false;
  if (!route.local && route.path.lid != 0 && envelope.source.is_zero()) return true;  // no GRH
  return envelope.source == route.peer_gid && envelope.destination == routes_.lease(route.lease).gid;
}

RouteId Arrivals::find_by_requester(const Transit& transit) const {
  const Envelope& envelope = transit.envelope;
  const bool by_lid = transit.origin == Origin::Fabric && envelope.path.lid != 0;
  return routes_.by_requester(transit.port, transit.kind == Kind::SidrReq,
                              envelope.mad.get32(header::local_id), by_lid ? Gid{} : envelope.source,
                              [&](const Route& route) { return is_from_peer(transit, route); });
}

RouteId Arrivals::find_for_peer(const Transit& transit) const {
  const Mad& mad = transit.envelope.mad;
  const uint32_t sender_id = mad.get32(header::local_id);
  if (transit.kind == Kind::SidrRep) return routes_.by_wire_id(transit.port, true, sender_id);

  const uint32_t recipient_id = mad.get32(header::remote_id);
  const bool rej = transit.kind == Kind::Rej;
  // No wire ID is 0, so this is a requester that has not learnt ours.
  if (rej && recipient_id == 0) {
    const RouteId id = find_by_requester(transit);
    if (id == kNone) return kNone;
    // A guest finds only a timeout by its sender, and would take any other REJ as meant for its own ID 0.
    if (!is_timeout_rej(mad)) return routes_.lease(routes_[id].lease).of_host() ? id : kNone;
    const bool names_guid = mad.get(rej::info_length) >= sizeof(uint64_t);
    return names_guid && mad.get(rej::timeout_ca_guid) != routes_[id].peer_guid ? kNone : id;
  }
  const RouteId id = routes_.by_wire_id(transit.port, false, recipient_id);
  if (id == kNone) return kNone;
  // Until its REP, a listener is free to answer under any ID.
  const Route& route = routes_[id];
  const bool unbound =
      route.state == RouteState::ReqSent && (rej || transit.kind == Kind::Rep || transit.kind == Kind::Mra);
  return unbound || (route.has_peer_id && route.peer_id == sender_id) ? id : kNone;
}

void Arrivals::arrive_request(Transit& transit) {
  Envelope& envelope = transit.envelope;
  const PortInfo& info = clients_.port(transit.port);
  if (transit.kind == Kind::Req) {
    const Gid sender = envelope.mad.get(req::local_gid);
    const Gid recipient = envelope.mad.get(req::remote_gid);
    const bool no_grh = envelope.path.lid != 0 && envelope.source.is_zero();
    if (no_grh) envelope.source = sender;
    if (no_grh) envelope.destination = recipient;
    // The listener answers at the GID in the body, and must not be turned against a third party.
    if (envelope.source != sender || envelope.destination != recipient)
      return exits_.record(transit, Fate::Dropped, Reason::AddressMismatch);
  } else if (envelope.destination.is_zero() && !info.gids.empty()) {
    envelope.destination = info.gids.front().gid;
  }

  if (const RouteId id = find_by_requester(transit); id != kNone) {
    if (repeats_request(routes_[id], envelope.mad)) return arrive_on_route(transit, id);
    Route old = routes_[id];
    old.superseded = true;
    lifetimes_.commit(id, old);
  }

  const ClientId guest = clients_.owner_of(transit.port, envelope.destination);
  const ClientId owner = guest == kNoClient ? kHostClient : guest;
  const Admission admission = guest == kNoClient ? outputs_.admit(transit.port, envelope) : Admission::Accept;
  if (admission == Admission::NoListener) return refuse_request(transit, {});
  if (admission == Admission::Full || clients_.is_away(owner)) {
    return exits_.record(transit, Fate::Dropped,
                         admission == Admission::Full ? Reason::BacklogFull : Reason::OwnerAway, owner);
  }
  if (poses_as_fabric_peer(transit, owner))
    return exits_.record(transit, Fate::Dropped, Reason::GuidInUse, owner);
  if (const Refusal full = clients_.check_room(owner, &envelope.source)) return refuse_request(transit, full);

  Route route = route_for_request(envelope.mad, false, transit.now);
  route.lease = lifetimes_.lease_for(owner, transit.port, envelope.destination);
  route.peer_gid = envelope.source;
  route.path = envelope.path;
  if (transit.kind == Kind::Req) take_class_from_req(route.path, envelope.mad);
  route.local = transit.origin != Origin::Fabric;
  lifetimes_.bind_peer_id(route, envelope.mad.get32(header::local_id));
  const RouteId id = lifetimes_.open(route, clients_.account_of(owner));
  if (deliver(transit, route, routes_.lease(route.lease))) lifetimes_.close(id);
}

void Arrivals::refuse_request(const Transit& transit, Refusal limit) {
  const Envelope& envelope = transit.envelope;
  // A local refusal costs the fabric nothing, and its sender has paid with a route of its own.
  if (transit.origin == Origin::Fabric &&
      !refusal_budgets_[hash_(envelope.source) % refusal_budgets_.size()].take(transit.now))
    return exits_.record(transit, Fate::Dropped, Reason::RefusalRate);
  answer(transit, make_refusal(envelope.mad, limit.has_value()), limit);
}

// With a QPN, that would make the receiver drop its connection to that peer as stale.
bool Arrivals::poses_as_fabric_peer(const Transit& transit, ClientId receiver) const {
  if (transit.origin != Origin::Client || transit.kind == Kind::Rej) return false;
  const auto guid = guid_claimed_by(transit.kind, transit.envelope.mad);
  return guid && lifetimes_.has_fabric_peer(receiver, *guid);
}

void Arrivals::arrive_on_route(Transit& transit, RouteId id) {
  Route route = routes_[id];
  const Lease lease = routes_.lease(route.lease);
  const Mad& mad = transit.envelope.mad;
  const auto stop = [&](Reason reason) { exits_.record(transit, Fate::Dropped, reason, lease.client); };
  if (is_request(transit.kind) && clients_.is_away(lease.client)) return stop(Reason::OwnerAway);
  if (poses_as_fabric_peer(transit, lease.client)) return stop(Reason::GuidInUse);
  const bool learns_id = route.state == RouteState::ReqSent;
  const Step step = apply_message(route, lease, transit.kind, mad, false, transit.now);
  if (step == Step::Refused) return stop(Reason::WrongState);

  const bool settles = routes_[id].half_open && !route.half_open && !lease.of_host();
  if (const Refusal full = settles ? clients_.check_room_at_rtu(id) : Refusal{}) {
    stop(*full);
    lifetimes_.disconnect(id, transit.now);
    return;
  }

  const uint32_t sender_id = mad.get32(header::local_id);
  if (learns_id && (!route.has_peer_id || route.peer_id != sender_id)) {
    if (transit.kind == Kind::Rej && !is_timeout_rej(mad)) {
      route.peer_alias = sender_id;  // nothing is looked up by it
    } else {
      lifetimes_.bind_peer_id(route, sender_id);
    }
  }
  lifetimes_.report_if_rejection(id, transit.kind, mad, false);
  if (transit.kind == Kind::Rej) {
    lifetimes_.close_as_rejected(id);
  } else {
    step == Step::Ends ? lifetimes_.close(id) : lifetimes_.commit(id, route);
  }
  deliver(transit, route, lease);
}

void Arrivals::arrive_for_orphan(Transit& transit, RouteId id) {
  const Route route = routes_[id];
  const Mad& mad = transit.envelope.mad;
  // These leave the peer with nothing to end.
  if (transit.kind == Kind::Dreq || transit.kind == Kind::Drep || transit.kind == Kind::Rej ||
      transit.kind == Kind::SidrRep) {
    lifetimes_.close(id);
    if (transit.kind == Kind::Dreq) return answer(transit, make_drep_for(mad));
    return exits_.record(transit, Fate::Answered);
  }
  if (transit.kind == Kind::Rep) {
    return answer(transit, make_rej(route.tid, route.wire_id, mad.get32(header::local_id), Answered::Rep,
                                    RejectReason::ConsumerDefined));
  }
  exits_.drop(transit, Reason::ClientGone);
}

Refusal Arrivals::deliver(const Transit& transit, const Route& route, const Lease& lease) {
  Envelope translated{route.peer_gid, lease.gid, transit.envelope.path, transit.envelope.mad};
  Mad& mad = translated.mad;
  mad.set(header::local_id, transit.kind == Kind::SidrRep ? route.client_id : route.peer_alias);
  if (!route.is_sidr() && transit.kind != Kind::Req && mad.get(header::remote_id) != 0) {
    mad.set(header::remote_id, route.client_id);
  }
  return exits_.deliver(transit, lease.client, translated);
}

}  // namespace madmux
