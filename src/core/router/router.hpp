#pragma once

#include <set>
#include <unordered_map>

#include "src/core/common/accounts.hpp"
#include "src/core/common/ports.hpp"
#include "src/core/common/token_bucket.hpp"
#include "src/core/router/hash_counts.hpp"
#include "src/core/router/outputs.hpp"
#include "src/core/router/past_aliases.hpp"
#include "src/core/router/route_table.hpp"

namespace madmux {

// Decides who gets which MAD. MADs and the time go in; deliveries, sends and a deadline come out.
//
// A guest is on one port and owns the GIDs that it registers. The host client (kHostClient) always exists,
// on every port: it sends from any GID that no guest owns, and is offered the requests for those GIDs.
// Each client sees its own comm IDs, and peer IDs that are unique for it.
//
// Each route has an account. A guest's route is charged to it, or to the peer while it is half-open. A
// program's is charged only once it is abandoned, since until then its ID is.
class Router {
 public:
  // `secret` keys the hash tables and the IDs that the router picks.
  Router(RouterOutputs& outputs, uint64_t secret);

  void set_limits(const Limits& limits) { limits_ = limits; }
  const Limits& limits() const { return limits_; }
  void set_port(PortId port, PortInfo info);  // adds or updates; ports are never removed
  const PortInfo& port(PortId port) const { return ports_.at(port); }
  const PortTable& ports() const { return ports_; }

  bool add_client(ClientId client, PortId port, uid_t user);  // false if the ID is taken
  // Frees the client's GIDs at once, and tells its peers from advance().
  void remove_client(ClientId client, Instant now);
  // Requests for a client that is away are dropped, so that their senders retry.
  void set_away(ClientId client, bool away);
  Refusal register_gid(ClientId client, const Gid& gid);
  Refusal unregister_gid(ClientId client, const Gid& gid, Instant now);

  // A client's MAD. The destination may be zero; it and the path matter only in a REQ or SIDR_REQ.
  Refusal send(ClientId client, PortId port, const Envelope& envelope, Instant now);
  // The same from the host client, for a program. A new route is that account's.
  Refusal send_for(Account& program, PortId port, const Envelope& envelope, Instant now);
  void receive(PortId port, const Envelope& envelope, Instant now);
  // Ends a connection for the operator, and tells both ends. False if there is no such route.
  bool disconnect(RouteId route, Instant now);
  // These four are for the host client, and do nothing for kNone.
  void assign(RouteId route, Account& program);
  void abandon(RouteId route, Instant now);  // the router tells the peer, from advance()
  void release(RouteId route);               // the peer is not told
  void confirm(RouteId route, Instant now);  // data has come, so no RTU is needed

  // Runs a bounded number of timers. Call it again while next_deadline() is not in the future.
  // One that is due after `until` waits.
  void advance(Instant now, Instant until = Instant::max());
  Instant next_deadline() const { return routes_.next_deadline(); }  // Instant::max() for none

  // For what is lost or refused outside the router, so that there is one set of counters.
  void count_drop(PortId port, Origin origin, ClientId client, Reason reason, const Envelope& envelope);
  void count_refusal(Reason reason) { ++counters_.refused[static_cast<size_t>(reason)]; }
  void show_refused_gid(PortId port, ClientId client, const Gid& gid, Reason reason) {
    const Envelope envelope{.source = gid};
    outputs_.observe({port, Origin::Client, client, Fate::Refused, kNoClient, reason, &envelope});
  }

  // Saved state goes in after its clients: leases, then routes, then finish_restore(). A lease whose
  // client was not added is wound down. False means that the record contradicts an earlier one.
  bool restore_lease(uint32_t id, const Lease& lease);
  bool restore_route(RouteId id, const Route& route);
  void finish_restore(Instant now);

  const Counters& counters() const { return counters_; }
  Accounts& accounts() { return accounts_; }
  // To list routes, walk IDs from 0 to routes().end_id() with find(); leases likewise.
  const RouteTable& routes() const { return routes_; }
  ClientId owner_of(PortId port, const Gid& gid) const;  // kNoClient if no guest owns it
  std::vector<Gid> gids_of(ClientId client) const;
  size_t connections_of(ClientId client) const;

 private:
  struct Client {
    PortId port = 0;
    Charge hold{};
    bool away = false;
    std::vector<uint32_t> leases{};
  };
  struct GuidClaim {
    ClientId client = kNoClient;
    size_t routes = 0;
  };
  // A QP by its CA GUID and number, a guest's GID, and the route that has it.
  using QpUse = std::tuple<uint64_t, uint32_t, Gid, RouteId>;
  // One MAD on its way through.
  struct Transit {
    PortId port;
    Origin origin;
    ClientId sender;
    Kind kind;
    Envelope envelope;
    Instant now;
    ClientId payer = sender;  // whose room in the port's queue it takes
  };

  // router.cpp: clients, leases and the ways out
  Client* find_client(ClientId client);
  uint32_t add_lease(const Lease& lease);
  uint32_t lease_for(ClientId client, PortId port, const Gid& gid);
  void release_lease(uint32_t id, Instant now);
  void remove_lease_if_unused(uint32_t id);
  bool is_local(const Transit& transit) const;
  Refusal forward(Transit& transit, bool local);
  Refusal drop(const Transit& transit, Reason reason);
  void answer(const Transit& transit, const Mad& reply, Refusal why = {});
  void hand_to_client(ClientId client, PortId port, const Envelope& envelope, Instant now);
  void record(const Transit& transit, Fate fate, Refusal reason = {}, ClientId receiver = kNoClient);

  // router_outbound.cpp: MADs from clients
  Refusal send(ClientId client, Account* account, PortId port, const Envelope& envelope, Instant now);
  Refusal check_claims(const Transit& transit) const;
  bool may_send_from(ClientId client, PortId port, const Gid& gid) const;
  Refusal send_request(Transit& transit, Account& account);
  Refusal address_request(Transit& transit) const;
  RouteId find_for_client(const Transit& transit) const;
  Refusal send_on_route(Transit& transit, RouteId id);

  // router_inbound.cpp: MADs for clients
  void arrive(Transit& transit);
  void arrive_request(Transit& transit);
  void refuse_request(const Transit& transit, Refusal limit);
  RouteId find_by_requester(const Transit& transit) const;
  RouteId find_for_peer(const Transit& transit) const;
  bool is_from_peer(const Transit& transit, const Route& route) const;
  bool poses_as_fabric_peer(const Transit& transit, ClientId receiver) const;
  void arrive_on_route(Transit& transit, RouteId id);
  Refusal deliver(const Transit& transit, const Route& route, const Lease& lease);

  // router_lifetime.cpp: making, changing and ending routes
  Refusal check_room(ClientId client, const Gid* requester = nullptr) const;
  Charge charge_for(const Route& route, Account& account) const;
  template <typename IsTaken>
  uint32_t pick_id(uint32_t wanted, IsTaken is_taken);
  void bind_client_id(Route& route, uint32_t client_id);
  void bind_peer_id(Route& route, uint32_t peer_id);
  uint64_t hash_of_alias(const Route& route, uint32_t alias) const;
  uint64_t hash_of_peer(const Route& route) const;
  RouteId open_route(const Route& route, Account& account);
  RouteId add_route(const Route& route, Account& account, RouteId id = kNone);
  void part_from_client(const Route& route);
  void claim_guid(ClientId client, uint64_t guid);
  void count_fabric_peer(const Route& route, int change);
  void commit(RouteId id, const Route& route);
  void close_route(RouteId id);
  void make_orphan(RouteId id, Instant first_notice);
  void expire(RouteId id, Instant now);
  void tell_peer(RouteId id, Instant now, ClientId payer);
  void tell_peer_of_reused_qp(const Transit& transit);
  QpUse qp_use_of(RouteId id) const;
  void arrive_for_orphan(Transit& transit, RouteId id);

  // Between notices to peers, so that a client with 65,536 connections does not flood the fabric as it dies.
  static constexpr Duration kNoticeSpacing = std::chrono::microseconds(100);

  RouterOutputs& outputs_;
  Limits limits_;
  Accounts accounts_;
  RouteTable routes_;
  PortTable ports_;
  std::unordered_map<ClientId, Client> clients_;
  std::unordered_map<uint64_t, GuidClaim, KeyedHash> guid_claims_;
  HashCounts fabric_peers_;  // routes, by the hash of a client and its peer's CA GUID
  std::set<QpUse> untold_;   // orphans whose peers have had no notice yet
  PastAliases past_aliases_;
  Counters counters_;
  KeyedHash hash_;
  uint64_t picked_ids_ = 0;
  // Hashed by requester, so that one that asks too often silences few others.
  std::array<TokenBucket<256, 256>, 64> refusal_budgets_{};
};

}  // namespace madmux
