// Making, changing and ending routes, and speaking for clients that have gone.

#include "src/core/router/router.hpp"
#include "src/core/router/transitions.hpp"

namespace madmux {
namespace {

// Nothing acknowledges a REJ, so it is sent this many times.
constexpr uint8_t kRejSends = 3;
// Whatever timeouts a client stated, the daemon neither floods in its name nor waits for hours.
constexpr Duration kShortestRetry = std::chrono::milliseconds(50), kLongestRetry = std::chrono::seconds(20);
// Saved IDs are table positions: a wild one must not size the table.
constexpr uint32_t kLargestSavedId = 1U << 26;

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

// What tells the client that the other end has gone.
Mad notice_for_client(const Route& route) {
  if (route.state == RouteState::SidrSent) {
    return make_sidr_refusal(route.tid, route.client_id, route.service_id, SidrStatus::Rejected);
  }
  if (route.state == RouteState::ReqReceived)
    return make_timeout_rej(route.tid, route.peer_alias, route.peer_guid);
  if (route.state == RouteState::Established || route.state == RouteState::Closing) {
    return make_dreq(route.peer_alias, route.peer_alias, route.client_id, route.client_qpn);
  }
  return make_rej(route.tid, route.peer_alias, route.client_id,
                  route.state == RouteState::ReqSent ? Answered::Req : Answered::Other,
                  RejectReason::ConsumerDefined);
}

}  // namespace

Refusal Router::check_room(ClientId client, const Gid* requester) const {
  if (limits_.short_of_memory) return Reason::OutOfMemory;
  if (routes_.size() >= limits_.connections) return Reason::ConnectionLimit;
  if (client == kHostClient) return {};
  const Account& account = clients_.at(client).hold.account();
  return requester ? account.check_room_for(*requester, limits_) : account.check_room(limits_);
}

Charge Router::charge_for(const Route& route, Account& account) const {
  if (!route.orphan && routes_.lease(route.lease).of_host()) return account.hold();
  return route.half_open ? account.charge_peer(route.peer_gid) : account.charge();
}

template <typename IsTaken>
uint32_t Router::pick_id(uint32_t wanted, IsTaken is_taken) {
  // 0 stands for "not known" in a REJ.
  while (wanted == 0 || is_taken(wanted)) wanted = static_cast<uint32_t>(hash_(++picked_ids_));
  return wanted;
}

void Router::bind_client_id(Route& route, uint32_t client_id) {
  const PortId port = routes_.lease(route.lease).port;
  route.client_id = client_id;
  route.wire_id =
      pick_id(client_id, [&](uint32_t id) { return routes_.by_wire_id(port, route.is_sidr(), id) != kNone; });
  route.has_client_id = true;
}

void Router::bind_peer_id(Route& route, uint32_t peer_id) {
  const ClientId client = routes_.lease(route.lease).client;
  route.peer_id = peer_id;
  const auto is_taken = [&](uint32_t id) {
    return routes_.by_peer_alias(client, route.is_sidr(), id) != kNone ||
           past_aliases_.was_of_another(hash_of_alias(route, id), hash_of_peer(route));
  };
  route.peer_alias = is_taken(peer_id) ? pick_id(peer_id, is_taken) : peer_id;
  route.has_peer_id = true;
}

uint64_t Router::hash_of_alias(const Route& route, uint32_t alias) const {
  return hash_(routes_.lease(route.lease).client, uint64_t{alias} << 1 | route.is_sidr());
}

uint64_t Router::hash_of_peer(const Route& route) const {
  return hash_(route.peer_gid,
               hash_(routes_.lease(route.lease).gid, uint64_t{route.peer_id} << 1 | route.local));
}

RouteId Router::open_route(const Route& route, Account& account) {
  const RouteId id = add_route(route, account);
  outputs_.route_changed(id, route);
  return id;
}

RouteId Router::add_route(const Route& route, Account& account, RouteId id) {
  const Lease& lease = routes_.lease(route.lease);
  if (!route.orphan) claim_guid(lease.client, route.client_guid);
  if (!route.orphan) count_fabric_peer(route, 1);
  id = routes_.add(route, charge_for(route, account), id);
  if (route.orphan) untold_.insert(qp_use_of(id));
  return id;
}

void Router::count_fabric_peer(const Route& route, int change) {
  if (route.local || route.peer_guid == 0) return;
  fabric_peers_.add(hash_(routes_.lease(route.lease).client, route.peer_guid), change);
}

void Router::claim_guid(ClientId client, uint64_t guid) {
  if (guid != 0) ++guid_claims_.try_emplace(guid, GuidClaim{client}).first->second.routes;
}

void Router::part_from_client(const Route& route) {
  outputs_.route_ended(route, routes_.lease(route.lease));
  count_fabric_peer(route, -1);
  if (route.has_peer_id) past_aliases_.add(hash_of_alias(route, route.peer_alias), hash_of_peer(route));
  const auto claim = guid_claims_.find(route.client_guid);
  if (claim != guid_claims_.end() && --claim->second.routes == 0) guid_claims_.erase(claim);
}

void Router::commit(RouteId id, const Route& route) {
  const Route& before = routes_[id];
  if (before.client_guid != route.client_guid)
    claim_guid(routes_.lease(route.lease).client, route.client_guid);
  if (before.peer_guid != route.peer_guid) {
    count_fabric_peer(before, -1);
    count_fabric_peer(route, 1);
  }
  if (before.orphan != route.orphan || before.half_open != route.half_open)
    routes_.recharge(id, charge_for(route, routes_.account_of(id)));
  if (before.state != RouteState::Established && route.state == RouteState::Established && !route.half_open) {
    counters_.handshake.add(route.state_since - route.created);
  }
  routes_.update(id, route);
  outputs_.route_changed(id, route);
}

void Router::close_route(RouteId id) {
  const uint32_t lease = routes_[id].lease;
  if (routes_[id].orphan) untold_.erase(qp_use_of(id));
  if (!routes_[id].orphan) part_from_client(routes_[id]);
  routes_.remove(id);
  outputs_.route_removed(id);
  remove_lease_if_unused(lease);
}

void Router::make_orphan(RouteId id, Instant first_notice) {
  Route route = routes_[id];
  part_from_client(route);
  become_orphan(route, first_notice);
  if (routes_.lease(route.lease).of_host()) outputs_.route_charged(id, routes_.account_of(id));
  commit(id, route);
  untold_.insert(qp_use_of(id));
}

Router::QpUse Router::qp_use_of(RouteId id) const {
  const Route& route = routes_[id];
  const Lease& lease = routes_.lease(route.lease);
  return {route.client_guid, route.client_qpn, lease.of_host() ? Gid{} : lease.gid, id};
}

// A peer that still has the QP in its old connection would refuse the new one as stale.
void Router::tell_peer_of_reused_qp(const Transit& transit) {
  const Mad& mad = transit.envelope.mad;
  const bool req = transit.kind == Kind::Req;
  QpUse wanted{mad.get(req ? req::ca_guid : rep::ca_guid), mad.get32(req ? req::qpn : rep::qpn),
               transit.sender == kHostClient ? Gid{} : transit.envelope.source, 0};
  const auto found = untold_.lower_bound(wanted);
  if (found == untold_.end() || std::get<0>(wanted) == 0) return;
  std::get<3>(wanted) = std::get<3>(*found);
  if (wanted == *found) tell_peer(std::get<3>(wanted), transit.now, transit.payer);
}

void Router::assign(RouteId id, Account& program) {
  if (id != kNone) routes_.recharge(id, charge_for(routes_[id], program));
}

void Router::abandon(RouteId id, Instant now) {
  if (id == kNone || routes_[id].orphan) return;
  Instant& last = routes_.account_of(id).last_teardown;
  make_orphan(id, last = std::max(last + kNoticeSpacing, now));
}

void Router::release(RouteId id) {
  if (id == kNone) return;
  // A repeat of the request makes a new one.
  if (routes_[id].state == RouteState::ReqReceived || routes_[id].is_sidr()) return close_route(id);
  Account& account = routes_.account_of(id);
  routes_.recharge(id, routes_[id].half_open ? account.charge_peer(routes_[id].peer_gid) : account.charge());
  outputs_.route_charged(id, account);
}

void Router::confirm(RouteId id, Instant now) {
  if (!routes_.find(id) || routes_[id].state != RouteState::RepSent) return;
  Route route = routes_[id];
  establish(route, now);
  route.half_open = false;
  commit(id, route);
}

bool Router::disconnect(RouteId id, Instant now) {
  if (!routes_.find(id)) return false;
  const Route route = routes_[id];
  const Lease lease = routes_.lease(route.lease);
  if (route.orphan) return true;
  make_orphan(id, now);
  if (route.state != RouteState::SidrReceived) {
    hand_to_client(lease.client, lease.port,
                   {route.peer_gid, lease.gid, route.path, notice_for_client(route)}, now);
  }
  return true;
}

void Router::advance(Instant now, Instant until) {
  for (size_t step = 0; step < kStepsPerTurn && routes_.next_deadline() <= std::min(now, until); ++step)
    expire(routes_.next_due(), now);
}

void Router::expire(RouteId id, Instant now) {
  Route route = routes_[id];
  if (route.orphan) return tell_peer(id, now, routes_.account_of(id).client);
  if (route.state != RouteState::RepSent && route.state != RouteState::RepReceived) return close_route(id);
  // Past the REP, either end may count the connection as established.
  if (routes_.lease(route.lease).of_host()) return make_orphan(id, now);
  if (route.state == RouteState::RepSent && route.retries < route.max_retries) {
    establish(route, now);  // A CM stops repeating its REP early only when data has come in place of the RTU.
    return commit(id, route);
  }
  disconnect(id, now);
}

void Router::tell_peer(RouteId id, Instant now, ClientId payer) {
  Route route = routes_[id];
  const bool out_of_dreqs = route.state == RouteState::Closing && route.retries > route.max_retries;
  if (out_of_dreqs || route.state == RouteState::SidrSent) return close_route(id);
  untold_.erase(qp_use_of(id));
  const Lease lease = routes_.lease(route.lease);
  const Mad mad = notice_for_peer(route);
  Transit transit{
      lease.port, Origin::Daemon, lease.client, known_kind(mad), {lease.gid, route.peer_gid, route.path, mad},
      now,        payer};

  // A requester that misses its refusal asks again by itself, and a DREQ likewise.
  int sends = route.max_retries + 1;
  if (route.state == RouteState::ReqSent || route.state == RouteState::RepReceived) sends = kRejSends;
  if (route.state == RouteState::ReqReceived || route.is_sidr() || route.client_owes_drep) sends = 1;
  // A peer that got the REP may be established and silent, so the REJ is followed by DREQs.
  if (route.state == RouteState::RepSent || route.state == RouteState::Established) {
    enter_state(route, RouteState::Closing, now);
  }
  if (++route.retries >= sends) {
    close_route(id);
  } else {
    route.deadline = now + std::clamp(retry_interval(route, !route.passive), kShortestRetry, kLongestRetry);
    commit(id, route);
  }
  ++counters_.generated[static_cast<size_t>(transit.kind)];
  forward(transit, route.local);
}

void Router::arrive_for_orphan(Transit& transit, RouteId id) {
  const Route route = routes_[id];
  const Mad& mad = transit.envelope.mad;
  // These leave the peer with nothing to end.
  if (transit.kind == Kind::Dreq || transit.kind == Kind::Drep || transit.kind == Kind::Rej ||
      transit.kind == Kind::SidrRep) {
    close_route(id);
    if (transit.kind == Kind::Dreq) return answer(transit, make_drep_for(mad));
    return record(transit, Fate::Answered);
  }
  if (transit.kind == Kind::Rep) {
    return answer(transit, make_rej(route.tid, route.wire_id, mad.get32(header::local_id), Answered::Rep,
                                    RejectReason::ConsumerDefined));
  }
  drop(transit, Reason::ClientGone);
}

bool Router::restore_lease(uint32_t id, const Lease& lease) {
  const bool of_host = lease.of_host();
  if (id > kLargestSavedId || routes_.find_lease(id) || !ports_.contains(lease.port)) return false;
  Client* client = find_client(lease.client);
  Lease restored = lease;
  restored.registered = lease.registered && client;
  if (restored.registered) {
    if (routes_.registered_lease(lease.port, lease.gid, of_host) != kNone) return false;
    if (!of_host && client->port != lease.port) return false;
    if (!of_host) client->leases.push_back(id);
  }
  routes_.add_lease(restored, id);
  return true;
}

bool Router::restore_route(RouteId id, const Route& route) {
  const Lease* lease = routes_.find_lease(route.lease);
  if (id > kLargestSavedId || routes_.find(id) || !lease) return false;
  routes_.prefetch(route);
  fabric_peers_.prefetch(hash_(lease->client, route.peer_guid));
  if (route.has_client_id && routes_.by_wire_id(lease->port, route.is_sidr(), route.wire_id) != kNone)
    return false;
  Route restored = route;
  if (!lease->registered && !route.orphan) become_orphan(restored, Instant{});
  add_route(restored, accounts_.open(lease->client, lease->user).account(), id);
  return true;
}

void Router::finish_restore(Instant now) {
  Instant notice = now;
  for (RouteId id = 0; id < routes_.end_id(); ++id) {
    if (!routes_.find(id) || !routes_[id].orphan) continue;
    Route route = routes_[id];
    route.deadline = routes_.account_of(id).last_teardown = notice;
    notice += kNoticeSpacing;
    routes_.update(id, route);
  }
  for (uint32_t id = 0; id < routes_.end_lease_id(); ++id) {
    if (routes_.find_lease(id)) remove_lease_if_unused(id);
  }
}

}  // namespace madmux
