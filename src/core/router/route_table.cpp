#include "src/core/router/route_table.hpp"

namespace madmux {

uint32_t RouteTable::add_lease(const Lease& lease, uint32_t id) {
  id = leases_.add({lease}, id);
  if (lease.registered) registered_.insert(hash_(lease.gid, lease.port), id);
  return id;
}

void RouteTable::unregister_lease(uint32_t id) {
  Lease& held = leases_[id].lease;
  if (held.registered) registered_.erase(hash_(held.gid, held.port), id);
  held.registered = false;
}

void RouteTable::remove_lease(uint32_t id) {
  unregister_lease(id);
  leases_.remove(id);
}

uint32_t RouteTable::registered_lease(PortId port, const Gid& gid, bool of_host) const {
  return registered_.find(hash_(gid, port), [&](uint32_t id) {
    const Lease& held = lease(id);
    return held.port == port && held.gid == gid && held.of_host() == of_host;
  });
}

RouteId RouteTable::add(const Route& route, Charge charge, RouteId id) {
  RouteId& first = leases_[route.lease].first_route;
  id = entries_.add({.route = route, .next = first, .charge = std::move(charge)}, id);
  if (first != kNone) entries_[first].previous = id;
  first = id;
  reindex(id, nullptr, &route);
  retime(id, route.deadline != Instant::max());
  return id;
}

void RouteTable::prefetch(const Route& route) const {
  for (const Index index : {kWire, kClient, kAlias, kRequester}) {
    if (const auto key = key_of(index, route)) indexes_[index].prefetch(hash_of(index, *key, route));
  }
}

void RouteTable::update(RouteId id, const Route& route) {
  reindex(id, &entries_[id].route, &route);
  entries_[id].route = route;
  retime(id, route.deadline != Instant::max());
}

void RouteTable::remove(RouteId id) {
  const Entry& entry = entries_[id];
  reindex(id, &entry.route, nullptr);
  retime(id, false);
  (entry.previous == kNone ? leases_[entry.route.lease].first_route : entries_[entry.previous].next) =
      entry.next;
  if (entry.next != kNone) entries_[entry.next].previous = entry.previous;
  recharge(id, {});
  entries_.remove(id);
}

std::optional<RouteTable::Key> RouteTable::key_of(Index index, const Route& route) const {
  const Lease& held = lease(route.lease);
  const bool sidr = route.is_sidr();
  if (index == kWire && route.has_client_id) return Key{held.port, sidr, route.wire_id};
  if (route.orphan) return std::nullopt;
  if (index == kClient && route.has_client_id) return Key{held.client, sidr, route.client_id};
  if (index == kAlias && route.has_peer_id) return Key{held.client, sidr, route.peer_alias};
  if (index == kRequester && route.passive && !route.superseded) return Key{held.port, sidr, route.peer_id};
  return std::nullopt;
}

uint64_t RouteTable::hash_of(Index index, const Key& key, const Route& route) const {
  return index == kRequester ? hash_(requester_gid(route), hash_of(key)) : hash_of(key);
}

RouteId RouteTable::lookup(Index index, const Key& key) const {
  return indexes_[index].find(hash_of(key), [&](RouteId id) { return key_of(index, (*this)[id]) == key; });
}

void RouteTable::reindex(RouteId id, const Route* before, const Route* after) {
  for (const Index index : {kWire, kClient, kAlias, kRequester}) {
    const auto old_key = before ? key_of(index, *before) : std::nullopt;
    const auto new_key = after ? key_of(index, *after) : std::nullopt;
    if (old_key == new_key) continue;
    if (before && old_key) indexes_[index].erase(hash_of(index, *old_key, *before), id);
    if (after && new_key) indexes_[index].insert(hash_of(index, *new_key, *after), id);
  }
}

void RouteTable::swap_timers(size_t a, size_t b) {
  std::swap(timers_[a], timers_[b]);
  entries_[timers_[a]].timer = static_cast<uint32_t>(a);
  entries_[timers_[b]].timer = static_cast<uint32_t>(b);
}

void RouteTable::settle_timer(size_t place) {
  for (; place > 0 && deadline_at(place) < deadline_at((place - 1) / 2); place = (place - 1) / 2) {
    swap_timers(place, (place - 1) / 2);
  }
  for (size_t child = place * 2 + 1; child < timers_.size(); place = child, child = place * 2 + 1) {
    if (child + 1 < timers_.size() && deadline_at(child + 1) < deadline_at(child)) ++child;
    if (deadline_at(place) <= deadline_at(child)) break;
    swap_timers(place, child);
  }
}

void RouteTable::retime(RouteId id, bool wanted) {
  uint32_t& timer = entries_[id].timer;
  if (wanted) {
    if (timer == kNone) {
      timer = static_cast<uint32_t>(timers_.size());
      timers_.push_back(id);
    }
    settle_timer(timer);
  } else if (timer != kNone) {
    const size_t place = timer;
    swap_timers(place, timers_.size() - 1);
    timers_.pop_back();
    if (timers_.size() + 1024 < timers_.capacity() / 4) timers_.shrink_to_fit();
    timer = kNone;
    if (place < timers_.size()) settle_timer(place);
  }
}

}  // namespace madmux
