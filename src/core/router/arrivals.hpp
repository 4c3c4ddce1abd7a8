#pragma once

#include "src/core/common/token_bucket.hpp"
#include "src/core/router/clients.hpp"

namespace madmux {

// MADs from the fabric or a local peer: whose is this, and with which IDs does the owner know it?
class Arrivals {
 public:
  Arrivals(RouterOutputs& outputs, Exits& exits, Lifetimes& lifetimes, const Clients& clients,
           uint64_t secret)
      : outputs_(outputs), exits_(exits), lifetimes_(lifetimes), clients_(clients), hash_(secret) {}

  void receive(PortId port, const Envelope& envelope, Instant now);
  // For a MAD with its IDs as on the wire: it arrives here if its peer is local, and else is transmitted.
  Refusal forward(Transit& transit, bool local);

 private:
  void arrive(Transit& transit);
  void arrive_request(Transit& transit);
  void arrive_on_route(Transit& transit, RouteId id);
  void arrive_for_orphan(Transit& transit, RouteId id);
  RouteId find_by_requester(const Transit& transit) const;
  RouteId find_for_peer(const Transit& transit) const;
  bool is_from_peer(const Transit& transit, const Route& route) const;
  bool poses_as_fabric_peer(const Transit& transit, ClientId receiver) const;
  void refuse_request(const Transit& transit, Refusal limit);
  void answer(const Transit& transit, const Mad& reply, Refusal why = {});
  Refusal deliver(const Transit& transit, const Route& route, const Lease& lease);

  RouterOutputs& outputs_;
  Exits& exits_;
  Lifetimes& lifetimes_;
  const Clients& clients_;
  const RouteTable& routes_ = lifetimes_.routes();
  KeyedHash hash_;
  // Hashed by requester, so that one that asks too often silences few others.
  std::array<TokenBucket<256, 256>, 64> refusal_budgets_{};
};

}  // namespace madmux
