#pragma once

// Which netdev a guest's address belongs on.

#include <set>

#include "src/fabric/host_addresses.hpp"
#include "src/fabric/netdevs.hpp"

namespace madmux {

class AddressPlacement {
 public:
  // `base` is the port's own netdev, and `held` the addresses that were added for guests earlier.
  AddressPlacement(const Netdevs& netdevs, const Netdev& base, const std::vector<NamedNetdev>& named,
                   const std::set<HostAddress>& held);

  // For all the GIDs of one guest, in their order. An error says that the named netdev will not do.
  std::vector<Result<std::string>> place(const std::vector<Gid>& gids) const;

 private:
  std::optional<Result<std::string>> named_for(const Gid& gid) const;
  const Netdev* with_subnet_of(const Gid& gid) const;
  const Netdev* holder_of(const Gid& gid) const;

  std::vector<const Netdev*> stack_;
  const Netdev* last_resort_;
  const std::vector<NamedNetdev>& named_;
  const std::set<HostAddress>& held_;
};

}  // namespace madmux
