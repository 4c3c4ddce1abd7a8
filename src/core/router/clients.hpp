#pragma once

#include "src/core/common/ports.hpp"
#include "src/core/router/lifetimes.hpp"

namespace madmux {

// Who is on which port, which GIDs each owns, and whether it has room for more.
class Clients {
 public:
  Clients(RouterOutputs& outputs, const PortTable& ports, const Limits& limits, Lifetimes& lifetimes)
      : outputs_(outputs), ports_(ports), limits_(limits), lifetimes_(lifetimes) {}

  bool add(ClientId client, PortId port, Charge hold);
  void remove(ClientId client, Instant now);
  void set_away(ClientId client, bool away);
  Refusal register_gid(ClientId client, const Gid& gid);
  Refusal unregister_gid(ClientId client, const Gid& gid, Instant now);
  BrokenRule restore_lease(uint32_t id, Lease lease);

  const PortInfo& port(PortId port) const { return ports_.at(port); }
  bool is_away(ClientId client) const { return clients_.at(client).away; }
  Account& account_of(ClientId client) const { return clients_.at(client).hold.account(); }
  ClientId owner_of(PortId port, const Gid& gid) const;
  std::vector<Gid> gids_of(ClientId client) const;
  size_t connections_of(ClientId client) const {
    return clients_.contains(client) ? account_of(client).connections() : 0;
  }
  Refusal check_room(ClientId client, const Gid* requester = nullptr) const;
  Refusal check_room_at_rtu(RouteId id) const { return routes_.account_of(id).check_room(limits_); }
  Refusal check_claims(const Transit& transit) const;  // that the GIDs and CA GUID are its sender's
  bool is_local(const Transit& transit) const;  // whether a request is for a client, and not the fabric

 private:
  struct Client {
    PortId port = 0;
    Charge hold{};
    bool away = false;
    std::vector<uint32_t> leases{};
  };

  bool may_send_from(ClientId client, PortId port, const Gid& gid) const;

  RouterOutputs& outputs_;
  const PortTable& ports_;
  const Limits& limits_;
  Lifetimes& lifetimes_;
  const RouteTable& routes_ = lifetimes_.routes();
  std::unordered_map<ClientId, Client> clients_;
};

}  // namespace madmux
