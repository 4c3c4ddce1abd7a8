#include "src/core/router/departures.hpp"

#include "src/core/router/transitions.hpp"

namespace madmux {
namespace {

// Nothing acknowledges a REJ, so it is sent this many times.
constexpr uint8_t kRejSends = 3;
// Whatever timeouts a client stated, the daemon neither floods in its name nor waits for hours.
constexpr Duration kShortestRetry = std::chrono::milliseconds(50), kLongestRetry = std::chrono::seconds(20);

// What a CM that is being destroyed sends to the other end.
Mad notice_for_peer(const Route& route) {
  switch (route.state) {
    case RouteState::ReqSent: return make_timeout_rej(route.tid, route.wire_id, route.client_guid);
    case RouteState::ReqReceived:
      return make_rej(route.tid, route.wire_id, route.peer_id, Answered::Req, RejectReason::ConsumerDefined);
    case RouteState::RepSent:
      return make_rej(route.tid, route.wire_id, route.peer_id, Answered::Other,
                      RejectReason::ConsumerDefined);
    case RouteState::RepReceived:
      return make_rej(route.tid, route.wire_id, route.peer_id, Answered::Rep, RejectReason::ConsumerDefined);
    case RouteState::SidrReceived:
      return make_sidr_refusal(route.tid, route.peer_id, route.service_id, SidrStatus::Rejected);
    default: break;
  }
  if (route.client_owes_drep) return make_message(Kind::Drep, route.tid, route.wire_id, route.peer_id);
  return make_dreq(route.wire_id, route.wire_id, route.peer_id, route.peer_qpn);
}

}  // namespace

Refusal Departures::send(ClientId client, Account* account, PortId port, const Envelope& envelope,
                         Instant now) {
  const auto kind = exits_.enter(port, Origin::Client, client, envelope);
  if (!kind) return Reason::NotCm;
  Transit transit{port, Origin::Client, client, *kind, envelope, now, account ? account->client : client};
  if (const Refusal refusal = clients_.check_claims(transit)) return exits_.drop(transit, *refusal);
  if (is_request(*kind)) return send_request(transit, account ? *account : clients_.account_of(client));

  if (*kind == Kind::Rep) tell_peer_of_reused_qp(transit);
  if (const RouteId id = find_for_client(transit); id != kNone) return send_on_route(transit, id);
  if (*kind != Kind::Dreq) return exits_.drop(transit, Reason::UnknownConnection);
  exits_.record(transit, Fate::Answered);
  // The peer is not known any more. A guest finds the connection by the IDs alone.
  const Gid from = envelope.destination.is_zero() ? envelope.source : envelope.destination;
  exits_.hand_to_client(client, port, {from, envelope.source, {}, make_drep_for(envelope.mad)}, now);
  return {};
}

// QEMU does not say where a MAD goes, so the request itself must.
Refusal Departures::address_request(Transit& transit) const {
  Envelope& envelope = transit.envelope;
  const PortInfo& info = clients_.port(transit.port);
  const bool infiniband = info.link_layer == LinkLayer::InfiniBand;
  if (transit.kind == Kind::Req) {
    const Gid named = envelope.mad.get(req::remote_gid);
    if (!envelope.destination.is_zero() && envelope.destination != named) return Reason::AddressMismatch;
    envelope.source = envelope.mad.get(req::local_gid);
    envelope.destination = named;
    if (infiniband && envelope.path.lid == 0) {
      envelope.path.lid = envelope.mad.get16(req::remote_lid);
      envelope.path.path_bits = info.path_bits_of(envelope.mad.get16(req::local_lid));
      envelope.path.global = envelope.mad.get(req::hop_limit) > 0;
    }
    const uint8_t given_level = envelope.path.service_level;
    take_class_from_req(envelope.path, envelope.mad);
    if (given_level != 0) envelope.path.service_level = given_level;
    envelope.path.hop_limit = envelope.mad.get8(req::hop_limit);
  } else if (const auto ip = read_ip_header(envelope.mad); ip && envelope.destination.is_zero()) {
    envelope.destination = ip->destination;
  }
  if (!infiniband) envelope.path.lid = 0;
  // A guest's SIDR_REQ does not say which class its CM would have sent it in.
  if (!infiniband && transit.kind == Kind::SidrReq && transit.sender != kHostClient) {
    const GidEntry* entry = info.entry_for(envelope.source, RoceVersion::Any);
    envelope.path.traffic_class = info.default_tos;
    envelope.path.service_level = entry ? entry->service_level(info.default_tos) : 0;
  }
  if (envelope.destination.is_zero() || envelope.destination.is_multicast()) return Reason::NoDestination;
  constexpr uint16_t kFirstMulticastLid = 0xc000;
  const bool has_lid = envelope.path.lid != 0 && envelope.path.lid < kFirstMulticastLid;
  if (infiniband && !has_lid && !clients_.is_local(transit)) return Reason::NoDestination;
  return {};
}

Refusal Departures::send_request(Transit& transit, Account& account) {
  if (const Refusal refusal = address_request(transit)) return exits_.drop(transit, *refusal);
  const Envelope& envelope = transit.envelope;
  const bool sidr = transit.kind == Kind::SidrReq;
  const uint32_t client_id = envelope.mad.get32(header::local_id);

  if (const RouteId id = routes_.by_client_id(transit.sender, sidr, client_id); id != kNone) {
    const Route& known = routes_[id];
    const Lease& lease = routes_.lease(known.lease);
    if (!known.passive && known.peer_gid == envelope.destination && lease.port == transit.port &&
        lease.gid == envelope.source && repeats_request(known, envelope.mad)) {
      return send_on_route(transit, id);
    }
    // The client has forgotten the connection that had this ID.
    lifetimes_.make_orphan(id, transit.now);
    if (!sidr) tell_peer(id, transit.now, transit.payer);
  }
  if (!sidr) tell_peer_of_reused_qp(transit);

  if (const Refusal full = clients_.check_room(transit.sender)) {
    exits_.record(transit, Fate::Answered, full);
    exits_.hand_to_client(
        transit.sender, transit.port,
        {envelope.destination, envelope.source, envelope.path, make_refusal(envelope.mad, true)},
        transit.now);
    return full;
  }

  Route route = route_for_request(envelope.mad, true, transit.now);
  route.lease = lifetimes_.lease_for(transit.sender, transit.port, envelope.source);
  route.peer_gid = envelope.destination;
  route.path = envelope.path;
  route.local = clients_.is_local(transit);
  lifetimes_.bind_client_id(route, client_id);
  lifetimes_.open(route, account);
  transit.envelope.mad.set(header::local_id, route.wire_id);
  return arrivals_.forward(transit, route.local);
}

RouteId Departures::find_for_client(const Transit& transit) const {
  const Mad& mad = transit.envelope.mad;
  const uint32_t local_id = mad.get32(header::local_id);
  if (transit.kind == Kind::SidrRep) return routes_.by_peer_alias(transit.sender, true, local_id);

  const uint32_t remote_id = mad.get32(header::remote_id);
  const bool rej = transit.kind == Kind::Rej;
  // An answer to a REQ may be the first use of the client's ID, or (a REJ) not give that ID at all.
  if (rej || transit.kind == Kind::Rep || transit.kind == Kind::Mra) {
    const RouteId id = routes_.by_peer_alias(transit.sender, false, remote_id);
    if (id != kNone && routes_[id].state == RouteState::ReqReceived) {
      const Route& route = routes_[id];
      const bool withdraws_own = rej && is_timeout_rej(mad) && remote_id == 0;
      if (rej ? !withdraws_own : !route.has_client_id || route.client_id == local_id) return id;
    }
  }

  const RouteId id = routes_.by_client_id(transit.sender, false, local_id);
  if (id == kNone) return kNone;
  const Route& route = routes_[id];
  // A REJ under ID 0 is most likely a late refusal of some request, and must not end the client's own ID 0.
  const bool names_sender = local_id != 0 || is_timeout_rej(mad);
  if (rej && names_sender && remote_id == 0 && !route.passive) return id;
  return route.has_peer_id && remote_id == route.peer_alias ? id : kNone;
}

Refusal Departures::send_on_route(Transit& transit, RouteId id) {
  Route route = routes_[id];
  const Lease& lease = routes_.lease(route.lease);
  Mad& mad = transit.envelope.mad;
  const Step step = apply_message(route, lease, transit.kind, mad, true, transit.now);
  if (step == Step::Refused) return exits_.drop(transit, Reason::WrongState);

  if (transit.kind == Kind::SidrRep) {
    mad.set(header::local_id, route.peer_id);
  } else {
    const uint32_t client_id = mad.get32(header::local_id);
    const bool anonymous = transit.kind == Kind::Rej && client_id == 0 && route.passive;
    if (!route.has_client_id && !anonymous) {
      const RouteId forgotten = routes_.by_client_id(transit.sender, false, client_id);
      if (forgotten != kNone && step == Step::Continues) lifetimes_.make_orphan(forgotten, transit.now);
      lifetimes_.bind_client_id(route, client_id);
    }
    if (!anonymous || route.state != RouteState::ReqReceived) mad.set(header::local_id, route.wire_id);
    // A REJ that withdraws a REQ names no recipient, even when the router has seen the recipient's ID.
    const bool withdraws = transit.kind == Kind::Rej && !route.passive &&
                           (!route.has_peer_id || (is_timeout_rej(mad) && mad.get(header::remote_id) == 0));
    if (!is_request(transit.kind)) mad.set(header::remote_id, withdraws ? 0 : route.peer_id);
  }

  transit.port = lease.port;
  transit.envelope.source = lease.gid;
  transit.envelope.destination = route.peer_gid;
  transit.envelope.path = route.path;
  lifetimes_.report_if_rejection(id, transit.kind, mad, true);
  step == Step::Ends ? lifetimes_.close(id) : lifetimes_.commit(id, route);
  return arrivals_.forward(transit, route.local);
}

// A peer that still has the QP in its old connection would refuse the new one as stale.
void Departures::tell_peer_of_reused_qp(const Transit& transit) {
  const Mad& mad = transit.envelope.mad;
  const bool req = transit.kind == Kind::Req;
  const RouteId id = lifetimes_.untold_orphan(
      mad.get(req ? req::ca_guid : rep::ca_guid), mad.get32(req ? req::qpn : rep::qpn),
      transit.sender == kHostClient ? Gid{} : transit.envelope.source);
  if (id != kNone) tell_peer(id, transit.now, transit.payer);
}

void Departures::tell_peer(RouteId id, Instant now, ClientId payer) {
  Route route = routes_[id];
  const bool out_of_dreqs = route.state == RouteState::Closing && route.retries > route.max_retries;
  if (out_of_dreqs || route.state == RouteState::SidrSent) return lifetimes_.close(id);
  lifetimes_.mark_told(id);
  const Lease lease = routes_.lease(route.lease);
  const Envelope notice{lease.gid, route.peer_gid, route.path, notice_for_peer(route)};
  Transit transit = exits_.generate(lease.port, notice, now, lease.client);
  transit.payer = payer;

  // A requester that misses its refusal asks again by itself, and a DREQ likewise.
  uint32_t sends = route.max_retries + 1U;
  if (route.state == RouteState::ReqSent || route.state == RouteState::RepReceived) sends = kRejSends;
  if (route.state == RouteState::ReqReceived || route.is_sidr() || route.client_owes_drep) sends = 1;
  // A peer that got the REP may be established and silent, so the REJ is followed by DREQs.
  if (route.state == RouteState::RepSent || route.state == RouteState::Established) {
    enter_state(route, RouteState::Closing, now);
  }
  if (++route.retries >= sends) {
    lifetimes_.close(id);
  } else {
    route.deadline = now + std::clamp(retry_interval(route, !route.passive), kShortestRetry, kLongestRetry);
    lifetimes_.commit(id, route);
  }
  arrivals_.forward(transit, route.local);
}

}  // namespace madmux
