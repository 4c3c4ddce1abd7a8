// MADs from clients: may the client send this, on which route, and with which IDs on the wire?

#include "src/core/router/router.hpp"
#include "src/core/router/transitions.hpp"

namespace madmux {

Refusal Router::send(ClientId client, PortId port, const Envelope& envelope, Instant now) {
  return send(client, nullptr, port, envelope, now);
}

Refusal Router::send_for(Account& program, PortId port, const Envelope& envelope, Instant now) {
  return send(kHostClient, &program, port, envelope, now);
}

Refusal Router::send(ClientId client, Account* account, PortId port, const Envelope& envelope, Instant now) {
  const auto kind = kind_of(envelope.mad);
  if (!kind) {
    count_drop(port, Origin::Client, client, Reason::NotCm, envelope);
    return Reason::NotCm;
  }
  ++counters_.from_clients[static_cast<size_t>(*kind)];
  Transit transit{port, Origin::Client, client, *kind, envelope, now, account ? account->client : client};
  if (const Refusal refusal = check_claims(transit)) return drop(transit, *refusal);
  if (is_request(*kind))
    return send_request(transit, account ? *account : clients_.at(client).hold.account());

  if (*kind == Kind::Rep) tell_peer_of_reused_qp(transit);
  if (const RouteId id = find_for_client(transit); id != kNone) return send_on_route(transit, id);
  if (*kind != Kind::Dreq) return drop(transit, Reason::UnknownConnection);
  record(transit, Fate::Answered);
  // The peer is not known any more. A guest finds the connection by the IDs alone.
  const Gid from = envelope.destination.is_zero() ? envelope.source : envelope.destination;
  hand_to_client(client, port, {from, envelope.source, {}, make_drep_for(envelope.mad)}, now);
  return {};
}

bool Router::may_send_from(ClientId client, PortId port, const Gid& gid) const {
  if (client == kHostClient)
    return ports_.contains(port) && !gid.is_zero() && owner_of(port, gid) == kNoClient;
  return client != kNoClient && owner_of(port, gid) == client;
}

Refusal Router::check_claims(const Transit& transit) const {
  const Mad& mad = transit.envelope.mad;
  const auto foreign = [&](const Gid& gid) { return !may_send_from(transit.sender, transit.port, gid); };
  if (foreign(transit.envelope.source)) return Reason::GidNotOwned;
  if (transit.kind == Kind::Lap && foreign(mad.get(lap::local_gid))) return Reason::GidNotOwned;
  if (transit.kind == Kind::Req) {
    const Gid alternate = mad.get(req::alternate_local_gid);
    if (foreign(mad.get(req::local_gid)) || (!alternate.is_zero() && foreign(alternate))) {
      return Reason::GidNotOwned;
    }
  }
  // The listener believes this address. On InfiniBand it is no GID, so only known owners can be checked.
  if (const auto ip = is_request(transit.kind) ? read_ip_header(mad) : std::nullopt;
      ip && foreign(ip->source)) {
    const bool known =
        owner_of(transit.port, ip->source) != kNoClient || port(transit.port).lists(ip->source);
    if (known) return Reason::GidNotOwned;
  }

  const uint64_t guid = guid_claimed_by(transit.kind, mad).value_or(0);
  if (guid == 0 || transit.sender == kHostClient) return {};
  const auto claim = guid_claims_.find(guid);
  const bool of_host = std::any_of(ports_.begin(), ports_.end(),
                                   [guid](const auto& entry) { return entry.second.node_guid == guid; });
  if (of_host || (claim != guid_claims_.end() && claim->second.client != transit.sender)) {
    return Reason::GuidInUse;
  }
  return {};
}

// QEMU does not say where a MAD goes, so the request itself must.
Refusal Router::address_request(Transit& transit) const {
  Envelope& envelope = transit.envelope;
  const PortInfo& info = port(transit.port);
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
  if (infiniband && !has_lid && !is_local(transit)) return Reason::NoDestination;
  return {};
}

Refusal Router::send_request(Transit& transit, Account& account) {
  if (const Refusal refusal = address_request(transit)) return drop(transit, *refusal);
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
    make_orphan(id, transit.now);
    if (!sidr) tell_peer(id, transit.now, transit.payer);
  }
  if (!sidr) tell_peer_of_reused_qp(transit);

  if (const Refusal full = check_room(transit.sender)) {
    record(transit, Fate::Answered, full);
    hand_to_client(transit.sender, transit.port,
                   {envelope.destination, envelope.source, envelope.path, make_refusal(envelope.mad, true)},
                   transit.now);
    return full;
  }

  Route route = route_for_request(envelope.mad, true, transit.now);
  route.lease = lease_for(transit.sender, transit.port, envelope.source);
  route.peer_gid = envelope.destination;
  route.path = envelope.path;
  route.local = is_local(transit);
  bind_client_id(route, client_id);
  open_route(route, account);
  transit.envelope.mad.set(header::local_id, route.wire_id);
  return forward(transit, route.local);
}

RouteId Router::find_for_client(const Transit& transit) const {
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
  if (rej && names_sender && remote_id == 0) return id;
  return route.has_peer_id && (remote_id == route.peer_alias || remote_id == route.peer_id) ? id : kNone;
}

Refusal Router::send_on_route(Transit& transit, RouteId id) {
  Route route = routes_[id];
  Mad& mad = transit.envelope.mad;
  const Step step = apply_message(route, transit.kind, mad, true, transit.now);
  if (step == Step::Refused) return drop(transit, Reason::WrongState);

  if (transit.kind == Kind::SidrRep) {
    mad.set(header::local_id, route.peer_id);
  } else {
    const uint32_t client_id = mad.get32(header::local_id);
    const bool anonymous = transit.kind == Kind::Rej && client_id == 0 && route.passive;
    if (!route.has_client_id && !anonymous) {
      const RouteId forgotten = routes_.by_client_id(transit.sender, false, client_id);
      if (forgotten != kNone && step == Step::Continues) make_orphan(forgotten, transit.now);
      bind_client_id(route, client_id);
    }
    if (!anonymous || route.state != RouteState::ReqReceived) mad.set(header::local_id, route.wire_id);
    // A REJ that withdraws a REQ names no recipient, even when the router has seen the recipient's ID.
    const bool withdraws = transit.kind == Kind::Rej && !route.passive &&
                           (!route.has_peer_id || (is_timeout_rej(mad) && mad.get(header::remote_id) == 0));
    if (!is_request(transit.kind)) mad.set(header::remote_id, withdraws ? 0 : route.peer_id);
  }

  const Lease& lease = routes_.lease(route.lease);
  transit.port = lease.port;
  transit.envelope.source = lease.gid;
  transit.envelope.destination = route.peer_gid;
  transit.envelope.path = route.path;
  if (step == Step::Ends) {
    close_route(id);
  } else {
    commit(id, route);
  }
  return forward(transit, route.local);
}

}  // namespace madmux
