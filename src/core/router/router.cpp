#include "src/core/router/router.hpp"

namespace madmux {

Router::Router(RouterOutputs& outputs, uint64_t secret)
    : outputs_(outputs), routes_(secret), guid_claims_(0, KeyedHash(secret)), hash_(secret) {
  constexpr auto kNoUser = static_cast<uid_t>(-1);
  add_client(kHostClient, 0, kNoUser);
}

void Router::set_port(PortId port, PortInfo info) { ports_[port] = std::move(info); }

Router::Client* Router::find_client(ClientId client) {
  const auto found = clients_.find(client);
  return found == clients_.end() ? nullptr : &found->second;
}

bool Router::add_client(ClientId client, PortId port, uid_t user) {
  return client != kNoClient &&
         clients_.try_emplace(client, Client{port, accounts_.open(client, user)}).second;
}

void Router::remove_client(ClientId client, Instant now) {
  Client* leaving = find_client(client);
  if (!leaving) return;
  for (const uint32_t lease : leaving->leases) release_lease(lease, now);
  clients_.erase(client);
}

void Router::set_away(ClientId client, bool away) {
  if (Client* found = find_client(client)) found->away = away;
}

ClientId Router::owner_of(PortId port, const Gid& gid) const {
  const uint32_t lease = routes_.registered_lease(port, gid, false);
  return lease == kNone ? kNoClient : routes_.lease(lease).client;
}

std::vector<Gid> Router::gids_of(ClientId client) const {
  std::vector<Gid> gids;
  if (const auto found = clients_.find(client); found != clients_.end()) {
    for (const uint32_t lease : found->second.leases) gids.push_back(routes_.lease(lease).gid);
  }
  return gids;
}

size_t Router::connections_of(ClientId client) const {
  const auto found = clients_.find(client);
  return found == clients_.end() ? 0 : found->second.hold.account().connections();
}

Refusal Router::register_gid(ClientId client, const Gid& gid) {
  const auto refuse = [this](Reason reason) {
    count_refusal(reason);
    return reason;
  };
  Client* asking = find_client(client);
  if (!asking) return refuse(Reason::ClientGone);
  if (gid.is_zero() || gid.is_multicast()) return refuse(Reason::InvalidGid);
  const ClientId owner = owner_of(asking->port, gid);
  if (owner == client) return {};
  if (owner != kNoClient) return refuse(Reason::GidTaken);
  if (routes_.registered_lease(asking->port, gid, true) != kNone ||
      outputs_.host_is_bound_to(asking->port, gid))
    return refuse(Reason::GidOfHost);
  if (asking->leases.size() >= limits_.gids_per_client) return refuse(Reason::GidLimit);
  asking->leases.push_back(add_lease({client, asking->hold.account().user, asking->port, gid}));
  return {};
}

Refusal Router::unregister_gid(ClientId client, const Gid& gid, Instant now) {
  Client* asking = find_client(client);
  if (!asking || owner_of(asking->port, gid) != client) {
    count_refusal(Reason::GidNotOwned);
    return Reason::GidNotOwned;
  }
  const uint32_t lease = routes_.registered_lease(asking->port, gid, false);
  std::erase(asking->leases, lease);
  release_lease(lease, now);
  return {};
}

uint32_t Router::add_lease(const Lease& lease) {
  const uint32_t id = routes_.add_lease(lease);
  outputs_.lease_changed(id, lease);
  return id;
}

// A guest has its lease already. The host client's lasts as long as a route uses it.
uint32_t Router::lease_for(ClientId client, PortId port, const Gid& gid) {
  const Lease wanted{.client = client, .port = port, .gid = gid};
  const uint32_t id = routes_.registered_lease(port, gid, wanted.of_host());
  return id != kNone ? id : add_lease(wanted);
}

void Router::release_lease(uint32_t id, Instant now) {
  routes_.unregister_lease(id);
  outputs_.lease_changed(id, routes_.lease(id));
  for (RouteId route = routes_.first_route_of(id); route != kNone;
       route = routes_.next_route_of_lease(route)) {
    abandon(route, now);
  }
  remove_lease_if_unused(id);
}

void Router::remove_lease_if_unused(uint32_t id) {
  const Lease lease = routes_.lease(id);
  if (routes_.first_route_of(id) != kNone || (lease.registered && !lease.of_host())) return;
  routes_.remove_lease(id);
  outputs_.lease_removed(id, lease);
}

bool Router::is_local(const Transit& transit) const {
  const PortInfo& info = port(transit.port);
  const Envelope& envelope = transit.envelope;
  const bool guest = owner_of(transit.port, envelope.destination) != kNoClient;
  if (info.simulated && !info.has_fabric) {
    // With no wire, only a guest on another of the daemon's ports is not local.
    return guest || std::none_of(ports_.begin(), ports_.end(), [&](const auto& other) {
             return owner_of(other.first, envelope.destination) != kNoClient;
           });
  }
  if (info.simulated) return guest || envelope.destination == envelope.source;
  // Registering another host's address must not draw its traffic: the host's table has the last word,
  // unless the sender has no way onto the fabric either.
  return info.lists(envelope.destination) || (guest && !info.lists(envelope.source));
}

Refusal Router::forward(Transit& transit, bool local) {
  if (local) {
    arrive(transit);
    return {};
  }
  if (const Refusal refusal = outputs_.transmit(transit.port, transit.envelope, transit.payer)) {
    return drop(transit, *refusal);
  }
  record(transit, Fate::Transmitted);
  return {};
}

Refusal Router::drop(const Transit& transit, Reason reason) {
  record(transit, Fate::Dropped, reason);
  return reason;
}

// Answers in the name of the recipient of a MAD that has arrived.
void Router::answer(const Transit& transit, const Mad& reply, Refusal why) {
  record(transit, Fate::Answered, why);
  Transit response{
      transit.port, Origin::Daemon, kNoClient, known_kind(reply), answer_to(transit.envelope, reply),
      transit.now};
  ++counters_.generated[static_cast<size_t>(response.kind)];
  forward(response, transit.origin != Origin::Fabric);
}

// Gives a client a MAD that the daemon made, with the IDs that the client knows.
void Router::hand_to_client(ClientId client, PortId port, const Envelope& envelope, Instant now) {
  const Transit transit{port, Origin::Daemon, kNoClient, known_kind(envelope.mad), envelope, now};
  ++counters_.generated[static_cast<size_t>(transit.kind)];
  const Refusal refusal = outputs_.deliver(client, port, envelope, kNoClient);
  record(transit, refusal ? Fate::Dropped : Fate::Delivered, refusal, client);
}

void Router::record(const Transit& transit, Fate fate, Refusal reason, ClientId receiver) {
  const auto kind = static_cast<size_t>(transit.kind);
  if (fate == Fate::Delivered) ++counters_.delivered[kind];
  if (fate == Fate::Transmitted) ++counters_.transmitted[kind];
  if (fate == Fate::Answered) ++counters_.answered[kind];
  if (reason) ++(fate == Fate::Dropped ? counters_.dropped : counters_.refused)[static_cast<size_t>(*reason)];
  outputs_.observe({transit.port, transit.origin, transit.sender, fate, receiver, reason, &transit.envelope,
                    transit.payer});
}

void Router::count_drop(PortId port, Origin origin, ClientId client, Reason reason,
                        const Envelope& envelope) {
  ++counters_.dropped[static_cast<size_t>(reason)];
  const bool sent = origin == Origin::Client;
  outputs_.observe(
      {port, origin, sent ? client : kNoClient, Fate::Dropped, sent ? kNoClient : client, reason, &envelope});
}

}  // namespace madmux
