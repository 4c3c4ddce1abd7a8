#include "src/fabric/address_placement.hpp"

namespace madmux {

AddressPlacement::AddressPlacement(const Netdevs& netdevs, const Netdev& base,
                                   const std::vector<NamedNetdev>& named, const std::set<HostAddress>& held)
    : stack_(netdevs.stack_on(base)), last_resort_(&base), named_(named), held_(held) {
  // A bridge takes the packets of its ports, so an address on one of those would get none.
  const Netdev* master = netdevs.find(base.master);
  if (master && master->kind == Netdev::Kind::Bridge) last_resort_ = master;
}

// The longest prefix decides. It may be named once for each port.
std::optional<Result<std::string>> AddressPlacement::named_for(const Gid& gid) const {
  const auto rank = [this](const NamedNetdev& rule) {
    const auto is_it = [&](const Netdev* netdev) { return netdev->name == rule.netdev; };
    return std::pair(rule.prefix.length_bits, std::ranges::any_of(stack_, is_it));
  };
  const NamedNetdev* best = nullptr;
  for (const NamedNetdev& rule : named_) {
    if (rule.prefix.contains(gid) && (!best || rank(rule) > rank(*best))) best = &rule;
  }
  if (!best) return std::nullopt;
  if (rank(*best).second) return best->netdev;
  return fail(
      "not adding {}: {} does not exist or is not stacked on {}, the netdev of the guest's port; make it, or "
      "name another in \"manage_addresses\"",
      gid.to_ip_string(), best->netdev, stack_.front()->name);
}

const Netdev* AddressPlacement::with_subnet_of(const Gid& gid) const {
  const Netdev* best = nullptr;
  unsigned longest = 0;
  for (const Netdev* netdev : stack_) {
    for (const GidPrefix& subnet : netdev->addresses) {
      if (subnet.length_bits <= longest || subnet.base.is_ipv4() != gid.is_ipv4() || !subnet.contains(gid) ||
          held_.contains({subnet.base, netdev->name})) {
        continue;
      }
      best = netdev;
      longest = subnet.length_bits;
    }
  }
  return best;
}

const Netdev* AddressPlacement::holder_of(const Gid& gid) const {
  const auto found = std::ranges::find_if(stack_, [&](const Netdev* netdev) {
    return held_.contains({gid, netdev->name});
  });
  return found == stack_.end() ? nullptr : *found;
}

// QEMU remembers a GID's index on the host, so an address moves only if another netdev is known to be right.
std::vector<Result<std::string>> AddressPlacement::place(const std::vector<Gid>& gids) const {
  std::vector<Result<std::string>> places(gids.size());
  std::vector<std::string> links;  // that the guest is known to be on
  for (const bool link_local : {false, true}) {
    for (size_t i = 0; i < gids.size(); ++i) {
      if (gids[i].is_link_local() != link_local) continue;
      const Netdev* holder = holder_of(gids[i]);
      auto known = named_for(gids[i]);
      if (const Netdev* netdev = known || link_local ? nullptr : with_subnet_of(gids[i]))
        known = netdev->name;
      // Every netdev has the link-local subnet, so that address goes with the guest's others.
      if (!known && link_local && !links.empty() && (!holder || std::ranges::count(links, holder->name) == 0))
        known = links.front();
      if (known && *known && !link_local) links.push_back(**known);
      places[i] = known.value_or((holder ? holder : last_resort_)->name);
    }
  }
  return places;
}

}  // namespace madmux
