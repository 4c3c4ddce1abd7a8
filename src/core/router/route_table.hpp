#pragma once

#include <optional>

#include "src/core/common/accounts.hpp"
#include "src/core/common/keyed_hash.hpp"
#include "src/core/router/id_index.hpp"
#include "src/core/router/route.hpp"
#include "src/core/router/slab.hpp"

namespace madmux {

// Holds leases and routes, and keeps their indexes and timers in step. It decides nothing.
// Look-ups give kNone for no match. SIDR request IDs and comm IDs are separate spaces.
class RouteTable {
 public:
  explicit RouteTable(uint64_t secret) : hash_(secret) {}

  // A given `id` must be free; kNone picks one.
  uint32_t add_lease(const Lease& lease, uint32_t id = kNone);
  void unregister_lease(uint32_t id);
  void mark_may_answer_late(uint32_t id) { leases_[id].lease.may_answer_late = true; }
  void remove_lease(uint32_t id);  // it must have no routes
  const Lease& lease(uint32_t id) const { return leases_[id].lease; }
  const Lease* find_lease(uint32_t id) const { return leases_.contains(id) ? &lease(id) : nullptr; }
  uint32_t end_lease_id() const { return leases_.end_id(); }
  size_t lease_count() const { return leases_.size(); }
  uint32_t registered_lease(PortId port, const Gid& gid, bool of_host) const;
  RouteId first_route_of(uint32_t lease_id) const { return leases_[lease_id].first_route; }
  RouteId next_route_of_lease(RouteId id) const { return entries_[id].next; }

  RouteId add(const Route& route, Charge charge, RouteId id = kNone);
  void recharge(RouteId id, Charge charge) { entries_[id].charge = std::move(charge); }
  Account& account_of(RouteId id) const { return entries_[id].charge.account(); }
  void prefetch(const Route& route) const;      // before add()
  void update(RouteId id, const Route& route);  // the lease stays the same
  void remove(RouteId id);
  const Route& operator[](RouteId id) const { return entries_[id].route; }
  const Route* find(RouteId id) const { return entries_.contains(id) ? &entries_[id].route : nullptr; }
  RouteId end_id() const { return entries_.end_id(); }
  size_t size() const { return entries_.size(); }
  bool empty() const { return size() == 0; }

  RouteId by_wire_id(PortId port, bool sidr, uint32_t id) const { return lookup(kWire, {port, sidr, id}); }
  RouteId by_client_id(ClientId client, bool sidr, uint32_t id) const {
    return lookup(kClient, {client, sidr, id});
  }
  RouteId by_peer_alias(ClientId client, bool sidr, uint32_t id) const {
    return lookup(kAlias, {client, sidr, id});
  }
  // Passive routes only. `matches` picks among those that share the port and the peer's GID and ID.
  template <typename Matches>
  RouteId by_requester(PortId port, bool sidr, uint32_t peer_id, const Gid& peer, Matches matches) const {
    const Key key{port, sidr, peer_id};
    return indexes_[kRequester].find(hash_(peer, hash_of(key)), [&](RouteId id) {
      const Route& route = (*this)[id];
      return key_of(kRequester, route) == key && requester_gid(route) == peer && matches(route);
    });
  }
  // A peer that sends no GRH is known by its LID, and is indexed under the zero GID.
  static Gid requester_gid(const Route& route) {
    return route.path.lid != 0 && !route.local ? Gid{} : route.peer_gid;
  }

  Instant next_deadline() const { return timers_.empty() ? Instant::max() : deadline_at(0); }
  RouteId next_due() const { return timers_.front(); }

 private:
  enum Index : uint8_t { kWire, kClient, kAlias, kRequester, kIndexCount };
  struct Key {
    uint64_t scope;  // a port or a client
    bool sidr;
    uint32_t id;
    bool operator==(const Key&) const = default;
  };
  struct Entry {
    [[no_unique_address]] Route route;       // what follows may use its padding
    RouteId previous = kNone, next = kNone;  // among the routes of its lease
    uint32_t timer = kNone;                  // its place in timers_
    Charge charge{};
  };
  struct LeaseEntry {
    Lease lease;
    RouteId first_route = kNone;
  };

  std::optional<Key> key_of(Index index, const Route& route) const;
  uint64_t hash_of(const Key& key) const { return hash_(key.scope, uint64_t{key.id} << 1 | key.sidr); }
  uint64_t hash_of(Index index, const Key& key, const Route& route) const;
  RouteId lookup(Index index, const Key& key) const;
  void reindex(RouteId id, const Route* before, const Route* after);

  Instant deadline_at(size_t place) const { return entries_[timers_[place]].route.deadline; }
  void swap_timers(size_t a, size_t b);
  void settle_timer(size_t place);
  void retime(RouteId id, bool wanted);

  KeyedHash hash_;
  Slab<LeaseEntry> leases_;
  IdIndex registered_;
  Slab<Entry> entries_;
  std::array<IdIndex, kIndexCount> indexes_;
  std::vector<RouteId> timers_;  // a heap by deadline; established routes are not in it
};

}  // namespace madmux
