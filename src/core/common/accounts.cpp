#include "src/core/common/accounts.hpp"

#include "src/core/common/maps.hpp"

namespace madmux {

Charge::Charge(Meter& meter) : meter_(&meter) { meter.account.count(meter, 1); }

Charge::~Charge() {
  if (meter_) account().count(*meter_, -1);
}

Account::Account(Accounts& accounts, ClientId of, uid_t uid)
    : client(of), user(uid), accounts_(accounts), quota_(accounts.quota(uid)) {}

void Account::count(Charge::Meter& meter, int change) {
  meter.used += change;
  if (&meter == &connections_) {
    quota_.used += change;
    accounts_.connections_ += change;
  }
  if (meter.peer) {
    const Gid peer = *meter.peer;
    half_open_ += change;
    accounts_.half_open_ += change;
    add_count(accounts_.half_open_by_peer_, peer, change);
    if (meter.used == 0) peers_.erase(peer);
  }
  if (connections_.used + holds_.used + half_open_ == 0) accounts_.accounts_.erase(ClientId{client});
}

Charge Account::charge_peer(const Gid& peer) {
  auto& [key, meter] = *peers_.try_emplace(peer, Charge::Meter{*this}).first;
  meter.peer = &key;
  return Charge(meter);
}

size_t Account::most_connections(const Limits& limits) const {
  return std::min(limits.connections_per_client, quota_.limit.value_or(0));
}

Refusal Account::check_room(const Limits& limits, size_t count) const {
  if (!quota_.limit) return Reason::UserForbidden;
  const size_t share =
      quota_.is_share ? share_of(limits.connections, quota_.used, accounts_.connections_) : SIZE_MAX;
  const bool fits = connections() + count <= limits.connections_per_client &&
                    quota_.used + count <= std::min(*quota_.limit, share);
  return fits ? Refusal{} : Reason::ConnectionLimit;
}

Refusal Account::check_room_for(const Gid& peer, const Limits& limits) const {
  const Charge::Meter* here = find_in(peers_, peer);
  const size_t of_peer_here = here ? here->used : 0, of_peer = value_in(accounts_.half_open_by_peer_, peer);
  // One peer is not led to expect more connections than the client could keep.
  if (const Refusal full = check_room(limits, of_peer_here + 1)) return full;
  const bool fits = (of_peer_here + half_open_) / 2 < most_connections(limits) &&
                    (of_peer + accounts_.half_open_) * 2 < limits.connections;
  return fits ? Refusal{} : Reason::PeerLimit;
}

Refusal Account::check_room_to_take(const Account& from, size_t connections, size_t half_open,
                                    const Limits& limits) const {
  if (half_open > 0 && !quota_.limit && from.user != user) return Reason::UserForbidden;
  const size_t most = from.user == user ? limits.connections_per_client : most_connections(limits);
  if (half_open > 0 && (half_open_ + half_open - 1) / 2 >= most) return Reason::ConnectionLimit;
  if (connections == 0) return {};
  if (from.user != user) return check_room(limits, connections);
  return connections_.used + connections <= most ? Refusal{} : Reason::ConnectionLimit;
}

std::vector<LimitReached> Accounts::limits_reached(const Limits& limits) const {
  std::vector<LimitReached> reached;
  for (const auto& [user, quota] : quotas_) {
    if (quota.used == 0 || !quota.limit) continue;
    if (quota.used >= *quota.limit) {
      reached.push_back(
          {user, kNoClient, "connections", quota.used, "max_connections in its rule of the policy"});
    } else if (quota.is_share && quota.used >= share_of(limits.connections, quota.used, connections_)) {
      reached.push_back({user, kNoClient, "connections", quota.used});
    }
  }
  for (const auto& [client, account] : accounts_) {
    if (account.connections() >= limits.connections_per_client)
      reached.push_back(
          {account.user, client, "connections", account.connections(), "limits.connections_per_client"});
  }
  return reached;
}

}  // namespace madmux
