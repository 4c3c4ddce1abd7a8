#include "src/core/router/lifetimes.hpp"

#include "src/core/router/transitions.hpp"

namespace madmux {
namespace {

// Between notices to peers, so that a client with 65,536 connections does not flood the fabric as it dies.
constexpr Duration kNoticeSpacing = std::chrono::microseconds(100);
// Saved IDs are table positions: a wild one must not size the table.
constexpr uint32_t kLargestSavedId = 1U << 26;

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

// Which end has fallen silent.
std::optional<FailureCause> cause_of_expiry(const Route& route) {
  switch (route.state) {
    case RouteState::RepSent:
      if (route.retries < route.max_retries) return std::nullopt;  // see expire()
      [[fallthrough]];
    case RouteState::ReqSent:
    case RouteState::SidrSent: return FailureCause::PeerSilent;
    case RouteState::ReqReceived:
    case RouteState::RepReceived:
    case RouteState::SidrReceived: return FailureCause::ClientGaveUp;
    default: return route.peer_owes_drep ? std::optional(FailureCause::DisconnectUnanswered) : std::nullopt;
  }
}

}  // namespace

uint32_t Lifetimes::add_lease(const Lease& lease) {
  const uint32_t id = routes_.add_lease(lease);
  outputs_.lease_changed(id, lease);
  return id;
}

// A guest has its lease already. The host client's lasts as long as a route uses it.
uint32_t Lifetimes::lease_for(ClientId client, PortId port, const Gid& gid) {
  const Lease wanted{.client = client, .port = port, .gid = gid};
  const uint32_t id = routes_.registered_lease(port, gid, wanted.of_host());
  return id != kNone ? id : add_lease(wanted);
}

void Lifetimes::release_lease(uint32_t id, Instant now) {
  routes_.unregister_lease(id);
  outputs_.lease_changed(id, routes_.lease(id));
  for (RouteId route = routes_.first_route_of(id); route != kNone;
       route = routes_.next_route_of_lease(route)) {
    abandon(route, now);
  }
  remove_lease_if_unused(id);
}

void Lifetimes::remove_lease_if_unused(uint32_t id) {
  const Lease lease = routes_.lease(id);
  if (routes_.first_route_of(id) != kNone || (lease.registered && !lease.of_host())) return;
  routes_.remove_lease(id);
  outputs_.lease_removed(id, lease);
}

Charge Lifetimes::charge_for(const Route& route, Account& account) const {
  if (!route.orphan && routes_.lease(route.lease).of_host()) return account.hold();
  return route.half_open ? account.charge_peer(route.peer_gid) : account.charge();
}

uint32_t Lifetimes::pick_id(uint32_t wanted, auto is_taken) {
  // 0 stands for "not known" in a REJ.
  while (wanted == 0 || is_taken(wanted)) wanted = static_cast<uint32_t>(hash_(++picked_ids_));
  return wanted;
}

void Lifetimes::bind_client_id(Route& route, uint32_t client_id) {
  const PortId port = routes_.lease(route.lease).port;
  route.client_id = client_id;
  route.wire_id =
      pick_id(client_id, [&](uint32_t id) { return routes_.by_wire_id(port, route.is_sidr(), id) != kNone; });
  route.has_client_id = true;
}

void Lifetimes::bind_peer_id(Route& route, uint32_t peer_id) {
  const ClientId client = routes_.lease(route.lease).client;
  route.peer_id = peer_id;
  const auto is_taken = [&](uint32_t id) {
    return routes_.by_peer_alias(client, route.is_sidr(), id) != kNone ||
           past_aliases_.was_of_another(hash_of_alias(route, id), hash_of_peer(route));
  };
  route.peer_alias =
      with_unknown_aliases_.contains(client) || is_taken(peer_id) ? pick_id(0, is_taken) : peer_id;
  route.has_peer_id = true;
}

uint64_t Lifetimes::hash_of_alias(const Route& route, uint32_t alias) const {
  return hash_(routes_.lease(route.lease).client, uint64_t{alias} << 1 | route.is_sidr());
}

uint64_t Lifetimes::hash_of_peer(const Route& route) const {
  return hash_(route.peer_gid,
               hash_(routes_.lease(route.lease).gid, uint64_t{route.peer_id} << 1 | route.local));
}

RouteId Lifetimes::open(const Route& route, Account& account) {
  const RouteId id = add_route(route, account);
  outputs_.route_changed(id, route);
  return id;
}

RouteId Lifetimes::add_route(const Route& route, Account& account, RouteId id) {
  const Lease& lease = routes_.lease(route.lease);
  if (!route.orphan) claim_guid(lease.client, route.client_guid);
  if (!route.orphan) count_fabric_peer(route, 1);
  id = routes_.add(route, charge_for(route, account), id);
  if (route.orphan) untold_.insert(qp_use_of(id));
  return id;
}

void Lifetimes::count_fabric_peer(const Route& route, int change) {
  if (route.local || route.peer_guid == 0) return;
  fabric_peers_.add(hash_(routes_.lease(route.lease).client, route.peer_guid), change);
}

void Lifetimes::claim_guid(ClientId client, uint64_t guid) {
  if (guid != 0) ++guid_claims_.try_emplace(guid, GuidClaim{client}).first->second.routes;
}

bool Lifetimes::is_claimed_by_another(uint64_t guid, ClientId client) const {
  const auto claim = guid_claims_.find(guid);
  return claim != guid_claims_.end() && claim->second.client != client;
}

void Lifetimes::part_from_client(const Route& route) {
  outputs_.route_ended(route, routes_.lease(route.lease));
  count_fabric_peer(route, -1);
  if (route.has_peer_id) past_aliases_.add(hash_of_alias(route, route.peer_alias), hash_of_peer(route));
  if (route.half_open || route.state == RouteState::SidrReceived) expect_late_answers(route.lease);
  const auto claim = guid_claims_.find(route.client_guid);
  if (claim != guid_claims_.end() && --claim->second.routes == 0) guid_claims_.erase(claim);
}

void Lifetimes::expect_late_answers(uint32_t id) {
  const Lease& lease = routes_.lease(id);
  if (!lease.registered || lease.of_host() || lease.may_answer_late) return;
  routes_.mark_may_answer_late(id);
  outputs_.lease_changed(id, lease);
}

void Lifetimes::commit(RouteId id, const Route& route) {
  const Route& before = routes_[id];
  if (before.client_guid != route.client_guid)
    claim_guid(routes_.lease(route.lease).client, route.client_guid);
  if (before.peer_guid != route.peer_guid) {
    count_fabric_peer(before, -1);
    count_fabric_peer(route, 1);
  }
  if (before.orphan != route.orphan || before.half_open != route.half_open)
    routes_.recharge(id, charge_for(route, routes_.account_of(id)));
  if (before.state != RouteState::Established && route.state == RouteState::Established && !route.half_open)
    exits_.count_handshake(route.state_since - route.created);
  routes_.update(id, route);
  outputs_.route_changed(id, route);
}

void Lifetimes::close(RouteId id) {
  const uint32_t lease = routes_[id].lease;
  routes_[id].orphan ? mark_told(id) : part_from_client(routes_[id]);
  routes_.remove(id);
  outputs_.route_removed(id);
  remove_lease_if_unused(lease);
}

// What a guest sends before it has read the REJ names the peer by its alias. With a stale copy of the peer's
// REQ or REP under the same alias, that would establish a route which neither end knows of.
void Lifetimes::close_as_rejected(RouteId id) {
  const Route route = routes_[id];
  if (routes_.lease(route.lease).of_host() || route.state == RouteState::ReqSent) return close(id);
  const uint64_t alias = hash_of_alias(route, route.peer_alias);
  expect_late_answers(route.lease);
  close(id);
  past_aliases_.add(alias, PastAliases::kNobody);
}

void Lifetimes::report_if_rejection(RouteId id, Kind kind, const Mad& mad, bool from_client) {
  const bool is_sidr = kind == Kind::SidrRep;
  if (kind == Kind::Rej || (is_sidr && mad.get(sidr_rep::status) != 0)) {
    const uint32_t status = mad.get32(is_sidr ? sidr_rep::status : rej::reason);
    report_failure(routes_[id], from_client ? Failure::rejected_by_client(status, is_sidr)
                                            : Failure::rejected_by_peer(status, is_sidr));
  }
}

void Lifetimes::report_failure(const Route& route, const Failure& failure) {
  const Lease& lease = routes_.lease(route.lease);
  if (!lease.of_host()) outputs_.route_failed(route, lease, failure);
}

void Lifetimes::make_orphan(RouteId id, Instant first_notice) {
  Route route = routes_[id];
  part_from_client(route);
  become_orphan(route, first_notice);
  if (routes_.lease(route.lease).of_host()) outputs_.route_charged(id, routes_.account_of(id));
  commit(id, route);
  untold_.insert(qp_use_of(id));
}

Lifetimes::QpUse Lifetimes::qp_use_of(RouteId id) const {
  const Route& route = routes_[id];
  const Lease& lease = routes_.lease(route.lease);
  return {route.client_guid, route.client_qpn, lease.of_host() ? Gid{} : lease.gid, id};
}

RouteId Lifetimes::untold_orphan(uint64_t guid, uint32_t qpn, const Gid& gid) const {
  const auto found = untold_.lower_bound({guid, qpn, gid, 0});
  if (found == untold_.end() || guid == 0) return kNone;
  const RouteId id = std::get<3>(*found);
  return *found == QpUse{guid, qpn, gid, id} ? id : kNone;
}

void Lifetimes::assign(RouteId id, Account& program) {
  if (id != kNone) routes_.recharge(id, charge_for(routes_[id], program));
}

void Lifetimes::abandon(RouteId id, Instant now) {
  if (id == kNone || routes_[id].orphan) return;
  Instant& last = routes_.account_of(id).last_teardown;
  make_orphan(id, last = std::max(last + kNoticeSpacing, now));
}

void Lifetimes::release(RouteId id) {
  if (id == kNone) return;
  // A repeat of the request makes a new one.
  if (routes_[id].state == RouteState::ReqReceived || routes_[id].is_sidr()) return close(id);
  Account& account = routes_.account_of(id);
  routes_.recharge(id, routes_[id].half_open ? account.charge_peer(routes_[id].peer_gid) : account.charge());
  outputs_.route_charged(id, account);
}

void Lifetimes::confirm(RouteId id, Instant now) {
  if (!routes_.find(id) || routes_[id].state != RouteState::RepSent) return;
  Route route = routes_[id];
  establish(route, now);
  route.half_open = false;
  commit(id, route);
}

bool Lifetimes::disconnect(RouteId id, Instant now) {
  if (!routes_.find(id)) return false;
  const Route route = routes_[id];
  const Lease lease = routes_.lease(route.lease);
  if (route.orphan) return true;
  make_orphan(id, now);
  if (route.state != RouteState::SidrReceived) {
    exits_.hand_to_client(lease.client, lease.port,
                          {route.peer_gid, lease.gid, route.path, notice_for_client(route)}, now);
  }
  return true;
}

void Lifetimes::expire(RouteId id, Instant now) {
  Route route = routes_[id];
  if (const auto cause = cause_of_expiry(route)) report_failure(route, {*cause});
  if (route.state != RouteState::RepSent && route.state != RouteState::RepReceived) return close(id);
  // Past the REP, either end may count the connection as established.
  if (routes_.lease(route.lease).of_host()) return make_orphan(id, now);
  if (route.state == RouteState::RepSent && route.retries < route.max_retries) {
    establish(route, now);  // A CM stops repeating its REP early only when data has come in place of the RTU.
    return commit(id, route);
  }
  disconnect(id, now);
}

BrokenRule Lifetimes::restore_lease(uint32_t id, const Lease& lease) {
  if (id > kLargestSavedId || routes_.find_lease(id)) return "its number is out of range";
  if (lease.registered && routes_.registered_lease(lease.port, lease.gid, lease.of_host()) != kNone)
    return "its GID is taken";
  routes_.add_lease(lease, id);
  if (lease.may_answer_late) with_unknown_aliases_.insert(lease.client);
  return kSound;
}

BrokenRule Lifetimes::restore_route(RouteId id, const Route& route, Accounts& accounts) {
  const Lease* lease = routes_.find_lease(route.lease);
  if (id > kLargestSavedId || routes_.find(id)) return "its number is out of range";
  if (!lease) return "its lease is missing";
  routes_.prefetch(route);
  fabric_peers_.prefetch(hash_(lease->client, route.peer_guid));
  if (route.has_client_id && routes_.by_wire_id(lease->port, route.is_sidr(), route.wire_id) != kNone)
    return "its comm ID is taken";
  Route restored = route;
  if (!lease->registered && !route.orphan) become_orphan(restored, Instant{});
  add_route(restored, accounts.open(lease->client, lease->user).account(), id);
  return kSound;
}

void Lifetimes::finish_restore(Instant now) {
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
