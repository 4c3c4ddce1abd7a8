#include "src/core/router/clients.hpp"

#include "src/core/common/maps.hpp"
#include "src/core/router/transitions.hpp"

namespace madmux {

bool Clients::add(ClientId client, PortId port, Charge hold) {
  return client != kNoClient && clients_.try_emplace(client, Client{port, std::move(hold)}).second;
}

void Clients::remove(ClientId client, Instant now) {
  Client* leaving = find_in(clients_, client);
  if (!leaving) return;
  for (const uint32_t lease : leaving->leases) lifetimes_.release_lease(lease, now);
  clients_.erase(client);
}

void Clients::set_away(ClientId client, bool away) {
  if (Client* found = find_in(clients_, client)) found->away = away;
}

ClientId Clients::owner_of(PortId port, const Gid& gid) const {
  const uint32_t lease = routes_.registered_lease(port, gid, false);
  return lease == kNone ? kNoClient : routes_.lease(lease).client;
}

std::vector<Gid> Clients::gids_of(ClientId client) const {
  std::vector<Gid> gids;
  for (const uint32_t lease : value_in(clients_, client).leases) gids.push_back(routes_.lease(lease).gid);
  return gids;
}

Refusal Clients::register_gid(ClientId client, const Gid& gid) {
  Client* asking = find_in(clients_, client);
  if (!asking) return Reason::ClientGone;
  if (gid.is_zero() || gid.is_multicast()) return Reason::InvalidGid;
  const ClientId owner = owner_of(asking->port, gid);
  if (owner == client) return {};
  if (owner != kNoClient) return Reason::GidTaken;
  if (routes_.registered_lease(asking->port, gid, true) != kNone ||
      outputs_.host_is_bound_to(asking->port, gid))
    return Reason::GidOfHost;
  if (asking->leases.size() >= limits_.gids_per_client) return Reason::GidLimit;
  asking->leases.push_back(lifetimes_.add_lease({client, asking->hold.account().user, asking->port, gid}));
  return {};
}

Refusal Clients::unregister_gid(ClientId client, const Gid& gid, Instant now) {
  Client* asking = find_in(clients_, client);
  if (!asking || owner_of(asking->port, gid) != client) return Reason::GidNotOwned;
  const uint32_t lease = routes_.registered_lease(asking->port, gid, false);
  std::erase(asking->leases, lease);
  lifetimes_.release_lease(lease, now);
  return {};
}

BrokenRule Clients::restore_lease(uint32_t id, Lease lease) {
  Client* client = find_in(clients_, lease.client);
  lease.registered = lease.registered && client;
  const bool of_guest = client && lease.registered && !lease.of_host();
  if (!ports_.contains(lease.port) || (of_guest && client->port != lease.port))
    return "its port is missing, or is not its client's";
  if (const BrokenRule broken = lifetimes_.restore_lease(id, lease)) return broken;
  if (of_guest) client->leases.push_back(id);
  return kSound;
}

Refusal Clients::check_room(ClientId client, const Gid* requester) const {
  if (limits_.short_of_memory) return Reason::OutOfMemory;
  if (routes_.size() >= limits_.connections) return Reason::ConnectionLimit;
  if (client == kHostClient) return {};
  const Account& account = account_of(client);
  return requester ? account.check_room_for(*requester, limits_) : account.check_room(limits_);
}

bool Clients::may_send_from(ClientId client, PortId port, const Gid& gid) const {
  if (client == kHostClient)
    return ports_.contains(port) && !gid.is_zero() && owner_of(port, gid) == kNoClient;
  return client != kNoClient && owner_of(port, gid) == client;
}

Refusal Clients::check_claims(const Transit& transit) const {
  const Mad& mad = transit.envelope.mad;
  const Gid& source = transit.envelope.source;
  if (!may_send_from(transit.sender, transit.port, source)) return Reason::GidNotOwned;
  const auto foreign = [&](const Gid& gid) {
    return gid != source && !may_send_from(transit.sender, transit.port, gid);
  };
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
  const bool of_host =
      std::ranges::any_of(ports_, [guid](const auto& entry) { return entry.second.node_guid == guid; });
  return of_host || lifetimes_.is_claimed_by_another(guid, transit.sender) ? Reason::GuidInUse : Refusal{};
}

bool Clients::is_local(const Transit& transit) const {
  const PortInfo& info = port(transit.port);
  const Envelope& envelope = transit.envelope;
  const bool guest = owner_of(transit.port, envelope.destination) != kNoClient;
  if (info.simulated && !info.has_fabric) {
    // With no wire, only a guest on another of the daemon's ports is not local.
    return guest || std::ranges::none_of(ports_, [&](const auto& other) {
             return owner_of(other.first, envelope.destination) != kNoClient;
           });
  }
  if (info.simulated) return guest || envelope.destination == envelope.source;
  // Registering another host's address must not draw its traffic: the host's table has the last word,
  // unless the sender has no way onto the fabric either.
  return info.lists(envelope.destination) || (guest && !info.lists(envelope.source));
}

}  // namespace madmux
