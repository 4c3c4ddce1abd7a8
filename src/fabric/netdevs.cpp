#include "src/fabric/netdevs.hpp"

#include <linux/pkt_sched.h>
#include <net/if_arp.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/vlan.h>
#include <netlink/route/qdisc.h>
#include <netlink/route/qdisc/mqprio.h>

#include <memory>

#include "src/fabric/routes.hpp"
#include "src/fabric/source_addresses.hpp"

namespace madmux {
namespace {

using ByIndex = std::map<uint32_t, Netdev>;

// Calls `visit` with each object of the dump that `fetch` makes. Returns 0 or libnl's error.
template <typename Object, typename Fetch, typename Visit>
int for_each(Fetch fetch, Visit visit) {
  nl_cache* cache = nullptr;
  if (const int error = fetch(&cache)) return error;
  const std::unique_ptr<nl_cache, decltype(&nl_cache_free)> owner(cache, nl_cache_free);
  for (nl_object* object = nl_cache_get_first(cache); object; object = nl_cache_get_next(object))
    visit(reinterpret_cast<Object*>(object));
  return 0;
}

std::span<const uint8_t> octets_of(const nl_addr* address) {
  if (!address) return {};
  return {static_cast<const uint8_t*>(nl_addr_get_binary_addr(address)), nl_addr_get_len(address)};
}

Netdev netdev_of(rtnl_link* link) {
  const std::string_view type = rtnl_link_get_type(link) ? rtnl_link_get_type(link) : "";
  Netdev netdev{.index = static_cast<uint32_t>(rtnl_link_get_ifindex(link)),
                .name = rtnl_link_get_name(link),
                .master = static_cast<uint32_t>(rtnl_link_get_master(link))};
  // A veth's link is its peer, and an index of another namespace means nothing here.
  if (int32_t other = 0; type != "veth" && rtnl_link_get_link_netnsid(link, &other) != 0)
    netdev.parent = static_cast<uint32_t>(rtnl_link_get_link(link));
  for (const uint8_t byte : octets_of(rtnl_link_get_addr(link))) netdev.mac = netdev.mac << 8 | byte;
  // IPoIB's broadcast address is a QP number and a multicast GID, which has the partition's key.
  if (const auto group = octets_of(rtnl_link_get_broadcast(link));
      rtnl_link_get_arptype(link) == ARPHRD_INFINIBAND && group.size() > 9)
    netdev.pkey = static_cast<uint16_t>(group[8] << 8 | group[9]);
  if (type == "bond") netdev.kind = Netdev::Kind::Bond;
  if (type == "bridge") netdev.kind = Netdev::Kind::Bridge;
  if (type != "vlan") return netdev;
  netdev.kind = Netdev::Kind::Vlan;
  int count = 0;
  const vlan_map* map = rtnl_link_vlan_get_egress_map(link, &count);
  for (const vlan_map& step : std::span(map, count)) {
    if (step.vm_from < netdev.egress_map.size()) netdev.egress_map[step.vm_from] = step.vm_to & 7;
  }
  return netdev;
}

void add_address(std::map<uint32_t, std::vector<AssignedAddress>>& by_netdev, rtnl_addr* address) {
  const auto bytes = octets_of(rtnl_addr_get_local(address));
  const int family = rtnl_addr_get_family(address);
  if (bytes.empty() || (family != AF_INET && family != AF_INET6)) return;
  const auto length = static_cast<unsigned>(rtnl_addr_get_prefixlen(address));
  by_netdev[rtnl_addr_get_ifindex(address)].push_back(
      {family == AF_INET ? GidPrefix{Gid::from_ipv4(bytes.data()), 96 + length}
                         : GidPrefix{Gid::from_bytes(bytes.data()), length},
       rtnl_addr_get_flags(address), rtnl_addr_get_create_time(address)});
}

void add_traffic_classes(ByIndex& netdevs, rtnl_qdisc* qdisc) {
  const auto netdev = netdevs.find(rtnl_tc_get_ifindex(TC_CAST(qdisc)));
  const char* kind = rtnl_tc_get_kind(TC_CAST(qdisc));
  if (netdev == netdevs.end() || !kind || kind != std::string_view("mqprio")) return;
  if (const uint8_t* map = rtnl_qdisc_mqprio_get_priomap(qdisc);
      map && rtnl_qdisc_mqprio_get_num_tc(qdisc) > 0)
    std::copy_n(map, TC_QOPT_BITMASK + 1, netdev->second.traffic_classes.emplace().begin());
}

uint8_t priority_of(uint8_t tos) {
  constexpr std::array<uint8_t, kTosPriorities> kPriorities{TC_PRIO_BESTEFFORT, TC_PRIO_BULK,
                                                            TC_PRIO_INTERACTIVE, TC_PRIO_INTERACTIVE_BULK};
  return kPriorities[priority_bits_of(tos)];
}

}  // namespace

bool Netdev::has(const Gid& address) const {
  return std::ranges::count(addresses, address, &GidPrefix::base) > 0;
}

Result<Netdevs> Netdevs::read() {
  const std::unique_ptr<nl_sock, decltype(&nl_socket_free)> owner(nl_socket_alloc(), nl_socket_free);
  nl_sock* socket = owner.get();
  Netdevs result;
  ByIndex& netdevs = result.by_index_;
  int error = socket ? nl_connect(socket, NETLINK_ROUTE) : -NLE_NOMEM;
  if (error == 0) {
    error =
        for_each<rtnl_link>([&](nl_cache** all) { return rtnl_link_alloc_cache(socket, AF_UNSPEC, all); },
                            [&](rtnl_link* link) { netdevs[rtnl_link_get_ifindex(link)] = netdev_of(link); });
  }
  std::map<uint32_t, std::vector<AssignedAddress>> assigned;
  if (error == 0) {
    error = for_each<rtnl_addr>([&](nl_cache** all) { return rtnl_addr_alloc_cache(socket, all); },
                                [&](rtnl_addr* address) { add_address(assigned, address); });
  }
  if (error == 0) {
    error = for_each<rtnl_qdisc>([&](nl_cache** all) { return rtnl_qdisc_alloc_cache(socket, all); },
                                 [&](rtnl_qdisc* qdisc) { add_traffic_classes(netdevs, qdisc); });
  }
  std::set<Gid> named;
  if (error == 0) {
    error = for_each_route(socket, [&](const HostRoute& route) {
      if (route.source) named.insert(*route.source);
      const auto netdev = netdevs.find(route.netdev);
      if (netdev != netdevs.end() && netdev->second.pkey != 0)
        netdev->second.routes.push_back(route.destination);
    });
  }
  if (error != 0)
    return fail("cannot list the host's netdevs: {}; that needs AF_NETLINK and a free descriptor",
                nl_geterror(error));
  for (auto& [index, netdev] : netdevs) {
    netdev.sources = source_addresses(assigned[index]);
    for (const AssignedAddress& one : assigned[index]) {
      netdev.addresses.push_back(one.address);
      if (named.contains(one.address.base)) netdev.sources.insert(one.address.base);
    }
  }
  return result;
}

Netdevs::Netdevs(const std::vector<Netdev>& netdevs) {
  for (const Netdev& netdev : netdevs) by_index_[netdev.index] = netdev;
}

const Netdev* Netdevs::find(const std::string& name) const {
  for (const auto& [index, netdev] : by_index_) {
    if (netdev.name == name) return &netdev;
  }
  return nullptr;
}

std::vector<const Netdev*> Netdevs::stack_on(const Netdev& base) const {
  std::vector<const Netdev*> stack{&base};
  for (size_t next = 0; next < stack.size(); ++next) {
    for (const auto& [index, netdev] : by_index_) {
      const bool above = netdev.parent == stack[next]->index || stack[next]->master == index;
      if (above && std::ranges::count(stack, &netdev) == 0) stack.push_back(&netdev);
    }
  }
  return stack;
}

// Linux takes the one that joined first. Netlink does not tell that order, so this takes the oldest.
const Netdev* Netdevs::first_below(const Netdev& netdev) const {
  if (netdev.parent != 0) return find(netdev.parent);
  for (const auto& [index, other] : by_index_) {
    if (other.master == netdev.index) return &other;
  }
  return nullptr;
}

uint8_t Netdevs::service_level(const Netdev& netdev, uint8_t tos) const {
  const uint8_t priority = priority_of(tos);
  // One step down decides, whatever is found there, and whatever classes the netdev has itself.
  const Netdev* below = netdev.kind == Netdev::Kind::Vlan ? nullptr : first_below(netdev);
  const Netdev& decides = below ? *below : netdev;
  const Netdev* real = &decides;
  while (real && real->kind == Netdev::Kind::Vlan) real = find(real->parent);
  return real && real->traffic_classes ? (*real->traffic_classes)[priority] : decides.egress_map[priority];
}

std::vector<GidEntry> Netdevs::addresses_of(const PortInfo& port) const {
  std::vector<GidEntry> entries;
  if (port.gids.empty()) return entries;
  const GidEntry& first = port.gids.front();
  const std::span<const uint8_t> gid = first.gid.bytes;
  uint64_t mac = 0;
  for (const uint8_t byte : port.is_iwarp ? gid.first(6) : gid.last(8)) mac = mac << 8 | byte;
  for (const auto& [index, netdev] : by_index_) {
    if (netdev.mac != mac) continue;
    for (const GidPrefix& address : netdev.addresses)
      entries.push_back({.gid = address.base,
                         .index = first.index,
                         .netdev = netdev.name,
                         .netdev_index = index,
                         .bond_mac = netdev.kind == Netdev::Kind::Bond ? netdev.mac : 0,
                         .pkey = netdev.pkey});
  }
  return entries;
}

void Netdevs::add_ipoib(PortInfo& port) const {
  std::set<uint32_t> seen;
  for (const GidEntry& entry : addresses_of(port)) {
    port.gids.push_back(entry);
    if (!seen.insert(entry.netdev_index).second) continue;
    for (const GidPrefix& route : find(entry.netdev_index)->routes)
      port.ipoib_routes.emplace_back(entry.netdev_index, route);
  }
}

void Netdevs::describe(std::vector<GidEntry>& entries) const {
  for (GidEntry& entry : entries) {
    // sysfs gives only a name, which a container's netdev may share with one of the host's.
    const Netdev* netdev = find(entry.netdev_index);
    entry.foreign = !netdev || (!entry.is_default() && !netdev->has(entry.gid));
    if (entry.foreign) continue;
    for (uint8_t bits = 0; bits < kTosPriorities; ++bits)
      entry.service_levels[bits] = service_level(*netdev, static_cast<uint8_t>(bits << 3));
    entry.bond_mac = netdev->kind == Netdev::Kind::Bond ? netdev->mac : 0;
  }
}

}  // namespace madmux
