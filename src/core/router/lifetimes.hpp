#pragma once

#include <set>

#include "src/core/common/flaw.hpp"
#include "src/core/router/exits.hpp"
#include "src/core/router/hash_counts.hpp"
#include "src/core/router/past_aliases.hpp"
#include "src/core/router/route_table.hpp"

namespace madmux {

// Makes, changes and ends leases and routes. Nothing else writes to the table, so charges, claims on IDs and
// CA GUIDs, and saved records all follow from these calls. Router explains those that it passes on.
class Lifetimes {
 public:
  Lifetimes(RouterOutputs& outputs, Exits& exits, uint64_t secret)
      : outputs_(outputs), exits_(exits), routes_(secret), hash_(secret) {}
  const RouteTable& routes() const { return routes_; }

  uint32_t add_lease(const Lease& lease);
  uint32_t lease_for(ClientId client, PortId port, const Gid& gid);
  void release_lease(uint32_t id, Instant now);  // its routes become orphans

  void bind_client_id(Route& route, uint32_t client_id);
  void bind_peer_id(Route& route, uint32_t peer_id);
  RouteId open(const Route& route, Account& account);
  void commit(RouteId id, const Route& route);
  void close(RouteId id);
  void close_as_rejected(RouteId id);  // by the peer
  void report_if_rejection(RouteId id, Kind kind, const Mad& mad, bool from_client);
  void make_orphan(RouteId id, Instant first_notice);
  void expire(RouteId id, Instant now);  // not for an orphan
  bool disconnect(RouteId id, Instant now);
  void assign(RouteId id, Account& program);
  void abandon(RouteId id, Instant now);
  void release(RouteId id);
  void confirm(RouteId id, Instant now);

  bool is_claimed_by_another(uint64_t guid, ClientId client) const;
  bool has_fabric_peer(ClientId client, uint64_t guid) const {
    return fabric_peers_.contains(hash_(client, guid));
  }
  // An orphan with this QP whose peer has had no notice yet, or kNone. The host client's GID is zero here.
  RouteId untold_orphan(uint64_t guid, uint32_t qpn, const Gid& gid) const;
  void mark_told(RouteId id) { untold_.erase(qp_use_of(id)); }

  BrokenRule restore_lease(uint32_t id, const Lease& lease);
  BrokenRule restore_route(RouteId id, const Route& route, Accounts& accounts);
  void finish_restore(Instant now);

 private:
  struct GuidClaim {
    ClientId client = kNoClient;
    size_t routes = 0;
  };
  using QpUse = std::tuple<uint64_t, uint32_t, Gid, RouteId>;

  void remove_lease_if_unused(uint32_t id);
  Charge charge_for(const Route& route, Account& account) const;
  uint32_t pick_id(uint32_t wanted, auto is_taken);
  uint64_t hash_of_alias(const Route& route, uint32_t alias) const;
  uint64_t hash_of_peer(const Route& route) const;
  RouteId add_route(const Route& route, Account& account, RouteId id = kNone);
  void report_failure(const Route& route, const Failure& failure);
  void part_from_client(const Route& route);
  void expect_late_answers(uint32_t lease);
  void claim_guid(ClientId client, uint64_t guid);
  void count_fabric_peer(const Route& route, int change);
  QpUse qp_use_of(RouteId id) const;

  RouterOutputs& outputs_;
  Exits& exits_;
  RouteTable routes_;
  KeyedHash hash_;
  std::unordered_map<uint64_t, GuidClaim, KeyedHash> guid_claims_{0, hash_};
  HashCounts fabric_peers_;  // routes, by the hash of a client and its peer's CA GUID
  std::set<QpUse> untold_;
  PastAliases past_aliases_;
  // Their past aliases went with the last run, so any ID that a peer has chosen may be one of those.
  std::set<ClientId> with_unknown_aliases_;
  uint64_t picked_ids_ = 0;
};

}  // namespace madmux
