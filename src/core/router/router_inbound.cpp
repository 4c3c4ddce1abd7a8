// MADs from the fabric or a local peer: whose is this, and with which IDs does the owner know it?

#include "src/core/router/router.hpp"
#include "src/core/router/transitions.hpp"

namespace madmux {

void Router::receive(PortId port, const Envelope& envelope, Instant now) {
  const auto kind = kind_of(envelope.mad);
  if (!kind) return count_drop(port, Origin::Fabric, kNoClient, Reason::NotCm, envelope);
  ++counters_.from_fabric[static_cast<size_t>(*kind)];
  Transit transit{port, Origin::Fabric, kNoClient, *kind, envelope, now};
  if (this->port(port).link_layer != LinkLayer::InfiniBand) transit.envelope.path.lid = 0;
  arrive(transit);
}

void Router::arrive(Transit& transit) {
  if (is_request(transit.kind)) return arrive_request(transit);

  const RouteId id = find_for_peer(transit);
  const bool from_peer = id != kNone && is_from_peer(transit, routes_[id]);
  if (from_peer && routes_[id].orphan) return arrive_for_orphan(transit, id);
  if (from_peer) return arrive_on_route(transit, id);
  // Another sender gets the same answer whether or not it has guessed a live connection.
  const Refusal wrong_peer = id == kNone ? Refusal{} : Reason::WrongPeer;
  if (transit.kind == Kind::Dreq) return answer(transit, make_drep_for(transit.envelope.mad), wrong_peer);
  drop(transit, wrong_peer.value_or(Reason::UnknownConnection));
}

bool Router::is_from_peer(const Transit& transit, const Route& route) const {
  const Envelope& envelope = transit.envelope;
  if (route.local != (transit.origin != Origin::Fabric)) return false;
  if (!route.local && route.path.lid != envelope.path.lid) return false;
  if (!route.local && route.path.lid != 0 && envelope.source.is_zero()) return true;  // no GRH
  return envelope.source == route.peer_gid && envelope.destination == routes_.lease(route.lease).gid;
}

RouteId Router::find_by_requester(const Transit& transit) const {
  const Envelope& envelope = transit.envelope;
  const bool by_lid = transit.origin == Origin::Fabric && envelope.path.lid != 0;
  return routes_.by_requester(transit.port, transit.kind == Kind::SidrReq,
                              envelope.mad.get32(header::local_id), by_lid ? Gid{} : envelope.source,
                              [&](const Route& route) { return is_from_peer(transit, route); });
}

RouteId Router::find_for_peer(const Transit& transit) const {
  const Mad& mad = transit.envelope.mad;
  const uint32_t sender_id = mad.get32(header::local_id);
  if (transit.kind == Kind::SidrRep) return routes_.by_wire_id(transit.port, true, sender_id);

  const uint32_t recipient_id = mad.get32(header::remote_id);
  const bool rej = transit.kind == Kind::Rej;
  // No wire ID is 0, so this is a requester that has not learnt ours.
  if (rej && recipient_id == 0) {
    const RouteId id = find_by_requester(transit);
    const bool names_guid = is_timeout_rej(mad) && mad.get(rej::info_length) >= sizeof(uint64_t);
    return id != kNone && names_guid && mad.get(rej::timeout_ca_guid) != routes_[id].peer_guid ? kNone : id;
  }
  const RouteId id = routes_.by_wire_id(transit.port, false, recipient_id);
  if (id == kNone) return kNone;
  // Until its REP, a listener is free to answer under any ID.
  const Route& route = routes_[id];
  const bool unbound =
      route.state == RouteState::ReqSent && (rej || transit.kind == Kind::Rep || transit.kind == Kind::Mra);
  return unbound || (route.has_peer_id && route.peer_id == sender_id) ? id : kNone;
}

void Router::arrive_request(Transit& transit) {
  Envelope& envelope = transit.envelope;
  const PortInfo& info = port(transit.port);
  if (transit.kind == Kind::Req) {
    const Gid sender = envelope.mad.get(req::local_gid);
    const Gid recipient = envelope.mad.get(req::remote_gid);
    const bool no_grh = envelope.path.lid != 0 && envelope.source.is_zero();
    if (no_grh) envelope.source = sender;
    if (no_grh) envelope.destination = recipient;
    // The listener answers at the GID in the body, and must not be turned against a third party.
    if (envelope.source != sender || envelope.destination != recipient) {
      drop(transit, Reason::AddressMismatch);
      return;
    }
  } else if (envelope.destination.is_zero() && !info.gids.empty()) {
    envelope.destination = info.gids.front().gid;
  }

  if (const RouteId id = find_by_requester(transit); id != kNone) {
    if (repeats_request(routes_[id], envelope.mad)) return arrive_on_route(transit, id);
    Route old = routes_[id];
    old.superseded = true;
    commit(id, old);
  }

  const ClientId guest = owner_of(transit.port, envelope.destination);
  const ClientId owner = guest == kNoClient ? kHostClient : guest;
  const Admission admission = guest == kNoClient ? outputs_.admit(transit.port, envelope) : Admission::Accept;
  if (admission == Admission::NoListener) return refuse_request(transit, {});
  if (admission == Admission::Full || clients_.at(owner).away) {
    return record(transit, Fate::Dropped,
                  admission == Admission::Full ? Reason::BacklogFull : Reason::OwnerAway, owner);
  }
  if (poses_as_fabric_peer(transit, owner)) return record(transit, Fate::Dropped, Reason::GuidInUse, owner);
  if (const Refusal full = check_room(owner, &envelope.source)) return refuse_request(transit, full);

  Route route = route_for_request(envelope.mad, false, transit.now);
  route.lease = lease_for(owner, transit.port, envelope.destination);
  route.peer_gid = envelope.source;
  route.path = envelope.path;
  if (transit.kind == Kind::Req) take_class_from_req(route.path, envelope.mad);
  route.local = transit.origin != Origin::Fabric;
  bind_peer_id(route, envelope.mad.get32(header::local_id));
  const RouteId id = open_route(route, clients_.at(owner).hold.account());
  if (deliver(transit, route, routes_.lease(route.lease))) close_route(id);
}

void Router::refuse_request(const Transit& transit, Refusal limit) {
  const Envelope& envelope = transit.envelope;
  // A local refusal costs the fabric nothing, and its sender has paid with a route of its own.
  if (transit.origin == Origin::Fabric &&
      !refusal_budgets_[hash_(envelope.source) % refusal_budgets_.size()].take(transit.now)) {
    drop(transit, Reason::RefusalRate);
    return;
  }
  answer(transit, make_refusal(envelope.mad, limit.has_value()), limit);
}

// With a QPN, that would make the receiver drop its connection to that peer as stale.
bool Router::poses_as_fabric_peer(const Transit& transit, ClientId receiver) const {
  if (transit.origin != Origin::Client || transit.kind == Kind::Rej) return false;
  const auto guid = guid_claimed_by(transit.kind, transit.envelope.mad);
  return guid && fabric_peers_.contains(hash_(receiver, *guid));
}

void Router::arrive_on_route(Transit& transit, RouteId id) {
  Route route = routes_[id];
  const Lease lease = routes_.lease(route.lease);
  const Mad& mad = transit.envelope.mad;
  if (is_request(transit.kind) && clients_.at(lease.client).away) {
    return record(transit, Fate::Dropped, Reason::OwnerAway, lease.client);
  }
  if (poses_as_fabric_peer(transit, lease.client))
    return record(transit, Fate::Dropped, Reason::GuidInUse, lease.client);
  // Linux ignores a DREP that answers nothing, so it must not end a program's connection.
  if (transit.kind == Kind::Drep && lease.of_host() && route.state != RouteState::Closing)
    return record(transit, Fate::Dropped, Reason::WrongState, lease.client);
  const bool learns_id = route.state == RouteState::ReqSent;
  const Step step = apply_message(route, transit.kind, mad, false, transit.now);
  if (step == Step::Refused) return record(transit, Fate::Dropped, Reason::WrongState, lease.client);

  const bool settles = routes_[id].half_open && !route.half_open && !lease.of_host();
  if (const Refusal full = settles ? routes_.account_of(id).check_room(limits_) : Refusal{}) {
    record(transit, Fate::Dropped, full, lease.client);
    disconnect(id, transit.now);
    return;
  }

  const uint32_t sender_id = mad.get32(header::local_id);
  if (learns_id && (!route.has_peer_id || route.peer_id != sender_id)) {
    if (transit.kind == Kind::Rej && !is_timeout_rej(mad)) {
      route.peer_alias = sender_id;  // nothing is looked up by it
    } else {
      bind_peer_id(route, sender_id);
    }
  }
  if (step == Step::Ends) {
    close_route(id);
  } else {
    commit(id, route);
  }
  deliver(transit, route, lease);
}

Refusal Router::deliver(const Transit& transit, const Route& route, const Lease& lease) {
  Envelope translated{route.peer_gid, lease.gid, transit.envelope.path, transit.envelope.mad};
  Mad& mad = translated.mad;
  mad.set(header::local_id, transit.kind == Kind::SidrRep ? route.client_id : route.peer_alias);
  if (!route.is_sidr() && transit.kind != Kind::Req && mad.get(header::remote_id) != 0) {
    mad.set(header::remote_id, route.client_id);
  }
  const Refusal refusal = outputs_.deliver(lease.client, lease.port, translated, transit.sender);
  record(transit, refusal ? Fate::Dropped : Fate::Delivered, refusal, lease.client);
  return refusal;
}

}  // namespace madmux
