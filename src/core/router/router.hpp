#pragma once

#include "src/core/router/departures.hpp"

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
  // Adds or updates. Ports are never removed.
  void set_port(PortId port, PortInfo info) { ports_[port] = std::move(info); }
  const PortInfo& port(PortId port) const { return ports_.at(port); }
  const PortTable& ports() const { return ports_; }

  // False if the ID is taken.
  bool add_client(ClientId client, PortId port, uid_t user) {
    return clients_.add(client, port, accounts_.open(client, user));
  }
  // Frees the client's GIDs at once, and tells its peers from advance().
  void remove_client(ClientId client, Instant now) { clients_.remove(client, now); }
  // Requests for a client that is away are dropped, so that their senders retry.
  void set_away(ClientId client, bool away) { clients_.set_away(client, away); }
  Refusal register_gid(ClientId client, const Gid& gid) {
    return counted(clients_.register_gid(client, gid));
  }
  Refusal unregister_gid(ClientId client, const Gid& gid, Instant now) {
    return counted(clients_.unregister_gid(client, gid, now));
  }

  // A client's MAD. The destination may be zero; it and the path matter only in a REQ or SIDR_REQ.
  Refusal send(ClientId client, PortId port, const Envelope& envelope, Instant now) {
    return departures_.send(client, nullptr, port, envelope, now);
  }
  // The same from the host client, for a program. A new route is that account's.
  Refusal send_for(Account& program, PortId port, const Envelope& envelope, Instant now) {
    return departures_.send(kHostClient, &program, port, envelope, now);
  }
  void receive(PortId port, const Envelope& envelope, Instant now) { arrivals_.receive(port, envelope, now); }
  // Ends a connection for the operator, and tells both ends. False if there is no such route.
  bool disconnect(RouteId route, Instant now) { return lifetimes_.disconnect(route, now); }
  // These four are for the host client, and do nothing for kNone. The peer of an abandoned route is told,
  // from advance(), and that of a released one is not. A confirmed one has had data, so it needs no RTU.
  void assign(RouteId route, Account& program) { lifetimes_.assign(route, program); }
  void abandon(RouteId route, Instant now) { lifetimes_.abandon(route, now); }
  void release(RouteId route) { lifetimes_.release(route); }
  void confirm(RouteId route, Instant now) { lifetimes_.confirm(route, now); }

  // Runs a bounded number of timers. Call it again while next_deadline() is not in the future.
  // One that is due after `until` waits.
  void advance(Instant now, Instant until = Instant::max());
  Instant next_deadline() const { return routes().next_deadline(); }  // Instant::max() for none

  // For what is lost or refused outside the router, so that there is one set of counters.
  void count_drop(PortId port, Origin origin, ClientId client, Reason reason, const Envelope& envelope) {
    exits_.count_drop(port, origin, client, reason, envelope);
  }
  void count_refusal(Reason reason) { exits_.count_refusal(reason); }
  void count_handshake(Duration took) { exits_.count_handshake(took); }
  void count_failure(FailureCause cause) { exits_.count_failure(cause); }
  void show_refused_gid(PortId port, ClientId client, const Gid& gid, Reason reason) {
    const Envelope envelope{.source = gid};
    outputs_.observe({port, Origin::Client, client, Fate::Refused, kNoClient, reason, &envelope});
  }

  // Saved state goes in after its clients: leases, then routes, then finish_restore(). A lease whose
  // client was not added is wound down. A record that breaks a rule is left out.
  BrokenRule restore_lease(uint32_t id, const Lease& lease) { return clients_.restore_lease(id, lease); }
  BrokenRule restore_route(RouteId id, const Route& route) {
    return lifetimes_.restore_route(id, route, accounts_);
  }
  void finish_restore(Instant now) { lifetimes_.finish_restore(now); }

  const Counters& counters() const { return exits_.counters(); }
  Accounts& accounts() { return accounts_; }
  // To list routes, walk IDs from 0 to routes().end_id() with find(); leases likewise.
  const RouteTable& routes() const { return lifetimes_.routes(); }
  // kNoClient if no guest owns it.
  ClientId owner_of(PortId port, const Gid& gid) const { return clients_.owner_of(port, gid); }
  size_t gid_count(ClientId client) const { return clients_.gid_count(client); }
  std::vector<Gid> gids_of(ClientId client) const { return clients_.gids_of(client); }
  size_t connections_of(ClientId client) const { return clients_.connections_of(client); }

 private:
  Refusal counted(Refusal refusal) { return refusal ? exits_.count_refusal(*refusal) : refusal; }

  RouterOutputs& outputs_;
  Limits limits_;
  PortTable ports_;
  Accounts accounts_;
  Exits exits_{outputs_};
  Lifetimes lifetimes_;
  Clients clients_{outputs_, ports_, limits_, lifetimes_};
  Arrivals arrivals_;
  Departures departures_{exits_, lifetimes_, clients_, arrivals_};
};

}  // namespace madmux
