#pragma once

#include "src/core/router/arrivals.hpp"

namespace madmux {

// What leaves in a client's name: may it send this, on which route, and with which IDs on the wire? For an
// orphan, it is the notice that the client would have sent.
class Departures {
 public:
  Departures(Exits& exits, Lifetimes& lifetimes, const Clients& clients, Arrivals& inbound)
      : exits_(exits), lifetimes_(lifetimes), clients_(clients), arrivals_(inbound) {}

  // A new route is charged to `account`, or else to the client's own.
  Refusal send(ClientId client, Account* account, PortId port, const Envelope& envelope, Instant now);
  void tell_peer(RouteId id, Instant now, ClientId payer);

 private:
  Refusal send_request(Transit& transit, Account& account);
  Refusal address_request(Transit& transit) const;
  RouteId find_for_client(const Transit& transit) const;
  Refusal send_on_route(Transit& transit, RouteId id);
  void tell_peer_of_reused_qp(const Transit& transit);

  Exits& exits_;
  Lifetimes& lifetimes_;
  const Clients& clients_;
  Arrivals& arrivals_;
  const RouteTable& routes_ = lifetimes_.routes();
};

}  // namespace madmux
