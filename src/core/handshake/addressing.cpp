#include "src/core/handshake/addressing.hpp"

#include "src/core/programs/rules.hpp"
#include "src/core/programs/views.hpp"

namespace madmux::cm {
namespace {

// The values that Linux's RDMA CM gives a RoCE path.
constexpr uint8_t kHopLimit = 64;  // where the caller has not looked up its route's
constexpr uint8_t kMtu256 = 1, kMtu1024 = 3, kMtu4096 = 5;

uint8_t path_mtu(uint32_t netdev_mtu) {
  constexpr uint32_t kRoceHeaderBytes = 96;
  if (netdev_mtu == 0) return kMtu1024;
  uint8_t mtu = kMtu4096;
  while (mtu > kMtu256 && (128U << mtu) + kRoceHeaderBytes > netdev_mtu) --mtu;
  return mtu;
}

bool has_ipoib(const PortInfo& port) {
  return std::ranges::any_of(port.gids, [](const GidEntry& entry) { return entry.pkey != 0; });
}

struct Source {
  Gid gid;
  uint32_t netdev = 0;
};

bool names_source(const Resolution& result) {
  return !result.local.is_wildcard() && !result.local.is_loopback();
}

// One of the host's addresses on `port` that can talk to `peer`. `netdev` may be 0, for any.
std::optional<Source> other_host_address(const Router& router, PortId port, const Gid& peer,
                                         uint32_t netdev) {
  for (const GidEntry& entry : router.port(port).gids) {
    if (entry.gid.is_ipv4() == peer.is_ipv4() && entry.gid.is_link_local() == peer.is_link_local() &&
        (netdev == 0 || entry.netdev_index == netdev) && (entry.pkey != 0 || !has_ipoib(router.port(port))) &&
        host_can_use(router, port, entry.gid, entry.netdev_index)) {
      return Source{entry.gid, entry.netdev_index};
    }
  }
  return std::nullopt;
}

// A simulation must not depend on the routes of the machine that it runs on.
Source simulated_source(const Router& router, PortId id, const Address& remote) {
  if (remote.is_loopback()) return {remote.gid};
  const GidEntry* neighbour = router.port(id).entry_for(remote.gid, RoceVersion::Any, remote.scope);
  const uint32_t netdev = neighbour ? neighbour->netdev_index : scope_of(remote.gid, remote.scope);
  return other_host_address(router, id, remote.gid, netdev)
      .value_or(Source{remote.gid.is_ipv4() ? Address::kLoopbackIpv4 : Address::kLoopbackIpv6});
}

// The source for `result` on one port, if that port leads to the destination.
std::optional<Source> source_on(const Router& router, PortId id, const library::ResolveBody& wish,
                                const Resolution& result, const Address& routed) {
  const PortInfo& port = router.port(id);
  const Gid& peer = result.remote.gid;
  const uint32_t scope = scope_of(peer, result.remote.scope);
  if (names_source(result)) {
    const Source bound{result.local.gid,
                       scope_of(result.local.gid, result.local.scope != 0 ? result.local.scope : scope)};
    return host_can_use(router, id, bound.gid, bound.netdev) ? std::optional(bound) : std::nullopt;
  }
  if (port.simulated) return simulated_source(router, id, result.remote);
  if (result.remote.is_loopback()) return other_host_address(router, id, peer, 0);

  const uint32_t netdev = wish.route.netdev != 0 ? wish.route.netdev : scope;
  const GidEntry* entry = port.entry_for(routed.gid, RoceVersion::Any, netdev);
  if (entry && entry->foreign) return std::nullopt;
  if (entry && (netdev == 0 || entry->netdev_index == netdev)) {
    if (host_can_use(router, id, routed.gid)) return Source{routed.gid, entry->netdev_index};
    // Guests' addresses are on the host's netdevs too, so the routing table may well choose one.
    if (const auto beside = other_host_address(router, id, peer, entry->netdev_index)) return beside;
    // A guest's own netdev may have no address of the host, but the way to it stays within the port.
    if (routed.gid == peer && !peer.is_link_local()) return other_host_address(router, id, peer, 0);
    return std::nullopt;
  }
  return wish.device[0] != 0 ? other_host_address(router, id, peer, scope) : std::nullopt;
}

// QEMU moves a guest's data through the first entry with its GID, whatever was agreed. Any for others.
RoceVersion version_of_guest(const Router& router, PortId port, const Gid& gid) {
  const GidEntry* first = router.port(port).entry_for(gid, RoceVersion::Any);
  return first && router.owner_of(port, gid) != kNoClient ? first->roce : RoceVersion::Any;
}

void choose_entry(const Router& router, const Source& source, const Gid& destination, bool has_gateway,
                  Resolution& result) {
  const PortInfo& port = router.port(result.port);
  RoceVersion wanted = version_of_guest(router, result.port, destination);
  if (wanted == RoceVersion::Any) wanted = has_gateway ? RoceVersion::V2 : port.default_roce;
  const GidEntry* entry = port.entry_for(source.gid, wanted, source.netdev);
  result.roce = entry ? entry->roce : RoceVersion::Any;
  result.netdev = entry ? entry->netdev_index : 0;
}

void fill_roce_path(const Router& router, const Source& source, const library::RouteFacts& route,
                    Resolution& result) {
  const PortInfo& port = router.port(result.port);
  const Gid destination = result.remote.is_loopback() ? source.gid : result.remote.gid;
  madmux_path& path = result.path;
  std::ranges::copy(source.gid.bytes, path.sgid.raw);
  std::ranges::copy(destination.bytes, path.dgid.raw);
  choose_entry(router, source, destination, route.has_gateway != 0 && !port.simulated, result);
  const GidEntry* entry = result.entry_on(port);
  path.pkey = kDefaultPkey;
  path.packet_lifetime = port.packet_lifetime;
  path.mtu = path_mtu(entry ? entry->netdev_mtu : 0);
  // pvrdma gives every QP this MTU, whatever was agreed.
  if (router.owner_of(result.port, destination) != kNoClient) path.mtu = std::min(path.mtu, kMtu1024);
  path.hop_limit = route.hop_limit != 0 && !port.simulated ? route.hop_limit : kHopLimit;
  if (result.local.is_wildcard())
    result.local.gid = result.remote.is_loopback() ? result.remote.gid : source.gid;
  if (source.gid.is_link_local() && result.local.scope == 0) result.local.scope = result.remote.scope;
}

// A route that was looked up without the ID's source may be another than its rules lead to.
bool has_route(const library::ResolveBody& wish, const Resolution& result, const Address& routed) {
  if (result.remote.is_loopback()) return true;
  if (!names_source(result) || !wish.route.known) return routed.is_set();
  return wish.route.from_source && routed.gid == result.local.gid;
}

// Among ports with one address, a held one goes first. The kernel's CM takes the oldest device.
bool goes_before(const Router& router, PortId port, PortId other) {
  const auto rank = [&](PortId id) {
    return std::pair(router.port(id).by_kernel, router.port(id).device_index);
  };
  return other == kNoPort || rank(port) < rank(other);
}

// The kernel's CM has plain service IDs only on InfiniBand, and iWARP only connections.
bool can_carry(const PortInfo& port, const Endpoint& end) {
  if (!port.by_kernel) return port.open;
  return (has_ip_header(end) || port.link_layer == LinkLayer::InfiniBand) &&
         (!port.is_iwarp || !end.is_sidr());
}

// Between GIDs on InfiniBand, as Linux chooses for AF_IB: the first port in the destination's subnet.
bool resolve_gids(const Router& router, const library::ResolveBody& wish, Resolution& result) {
  const Gid& peer = result.remote.gid;
  const auto pkey = static_cast<uint16_t>(wish.native.is_set ? wish.native.pkey : kDefaultPkey);
  for (const auto& [id, port] : router.ports()) {
    if (!port.is_named(library::device_name(wish.device), wish.port_num) ||
        (wish.has_path && !port.by_kernel) || (!names_source(result) && !port.index_of_pkey(pkey)))
      continue;
    for (const GidEntry& entry : port.gids) {
      const bool is_near = result.remote.is_loopback() || GidPrefix{entry.gid, 64}.contains(peer);
      const bool fits = names_source(result) ? entry.gid == result.local.gid
                                             : entry.gid == peer || (is_near && port.active);
      if (!fits || !port.has_infiniband_gid(entry.gid) || !host_can_use(router, id, entry.gid)) continue;
      result.port = id;
      result.local.gid = entry.gid;
      result.path.pkey = pkey;
      std::ranges::copy(entry.gid.bytes, result.path.sgid.raw);
      std::ranges::copy((result.remote.is_loopback() ? entry.gid : peer).bytes, result.path.dgid.raw);
      return true;
    }
  }
  return false;
}

Status follow_given_path(const Router& router, const library::ResolveBody& wish, const Address& routed,
                         Resolution& result) {
  const Gid source = Gid::from_bytes(wish.path.sgid.raw), destination = Gid::from_bytes(wish.path.dgid.raw);
  if (destination.is_zero() || destination.is_multicast() || wish.path.mtu < kMtu256 ||
      wish.path.mtu > kMtu4096) {
    return MADMUX_E_INVALID;
  }
  for (const auto& [id, port] : router.ports()) {
    if (!port.is_open_as(library::device_name(wish.device), wish.port_num) ||
        !host_can_use(router, id, source))
      continue;
    if (port.link_layer == LinkLayer::InfiniBand && wish.path.dlid == 0) return MADMUX_E_NEED_PATH;
    // A listener believes this address. On InfiniBand it is no GID, and cannot be checked.
    if (port.link_layer == LinkLayer::Ethernet && names_source(result) && result.local.gid != source) break;
    result.port = id;
    result.path = wish.path;
    const uint32_t scope = result.local.scope != 0 ? result.local.scope : result.remote.scope;
    const uint32_t netdev = port.link_layer == LinkLayer::Ethernet ? scope_of(source, scope) : 0;
    choose_entry(router, {source, netdev}, destination, wish.route.has_gateway != 0, result);
    const bool source_fits = source.is_ipv4() == result.remote.gid.is_ipv4();
    const bool over_ipoib = port.link_layer == LinkLayer::InfiniBand && routed.is_set();
    if (result.local.is_wildcard() && (over_ipoib || source_fits))
      result.local.gid = over_ipoib ? routed.gid : source;
    return 0;
  }
  return MADMUX_E_NO_ADDRESS;
}

}  // namespace

bool host_can_use(const Router& router, PortId port, const Gid& gid, uint32_t netdev) {
  const PortInfo& info = router.port(port);
  if (info.link_layer == LinkLayer::InfiniBand && !info.by_kernel) netdev = 0;
  return info.is_usable() && !gid.is_zero() && !gid.is_multicast() &&
         (info.simulated || info.has_for_host(gid, netdev)) && router.owner_of(port, gid) == kNoClient;
}

PortId port_with_host_address(const Router& router, const Gid& gid, uint32_t netdev) {
  PortId chosen = kNoPort;
  for (const auto& [id, port] : router.ports()) {
    if (host_can_use(router, id, gid, netdev) && goes_before(router, id, chosen)) chosen = id;
  }
  return chosen;
}

void find_arrival_entry(const Router& router, const Envelope& request, Resolution& arrival) {
  const PortInfo& port = router.port(arrival.port);
  arrival.roce = request.path.roce;
  arrival.netdev = request.path.netdev;
  if (arrival.roce == RoceVersion::Any) arrival.roce = version_of_guest(router, arrival.port, request.source);
  if (arrival.roce == RoceVersion::Any) arrival.roce = port.default_roce;
  if (const GidEntry* sender = port.entry_for(request.source, arrival.roce); sender && arrival.netdev == 0)
    arrival.netdev = sender->netdev_index;
  const GidEntry* entry = arrival.entry_on(port);
  // A client on another of the host's netdevs still reaches a link-local address, as its data will.
  if (!entry && request.path.netdev == 0) entry = port.entry_for(request.destination, arrival.roce);
  if (!entry) return;
  arrival.roce = entry->roce;
  arrival.netdev = entry->netdev_index;
}

// Linux's test: the IPoIB netdev of the packet's partition has the address, and a route to the sender. A port
// without IPoIB can check no address, and so takes requests only from the default partition.
bool fits_partition(const PortInfo& port, const Envelope& request, const Resolution& arrival) {
  if (port.pkeys.empty()) return true;
  const uint16_t pkey = port.pkey_at(request.path.pkey_index);
  if (!is_same_partition(pkey, arrival.path.pkey)) return false;
  const bool is_from_host = request.path.lid - port.path_bits_of(request.path.lid) == port.lid;
  if (arrival.local.is_loopback()) return is_from_host;
  if (!has_ipoib(port)) return is_same_partition(pkey, kDefaultPkey);
  return std::ranges::any_of(port.gids, [&](const GidEntry& entry) {
    const auto leads_back = [&](const auto& route) {
      return route.first == entry.netdev_index && route.second.contains(arrival.remote.gid) &&
             route.second.base.is_ipv4() == arrival.remote.gid.is_ipv4();
    };
    return entry.gid == arrival.local.gid && is_same_partition(entry.pkey, pkey) &&
           (is_from_host || std::ranges::any_of(port.ipoib_routes, leads_back));
  });
}

Status resolve_path(const Router& router, const Endpoint& end, const library::ResolveBody& wish,
                    Resolution& result) {
  const Address& bound = end.local;
  const auto destination = from_socket_address(wish.destination), source = from_socket_address(wish.source);
  const Address routed = from_socket_address(wish.routed_source).value_or(Address{});
  if (!destination || !source || !destination->is_set()) return MADMUX_E_FAMILY;
  result.local = bound.is_wildcard() && source->is_set() ? *source : bound;
  result.remote = *destination;
  const bool ipv4 = destination->gid.is_ipv4();
  if (!result.local.is_wildcard() && result.local.gid.is_ipv4() != ipv4) return MADMUX_E_FAMILY;
  if (result.local.is_wildcard()) result.local.gid = ipv4 ? Address::kAnyIpv4 : Gid{};
  result.local.family = destination->family;
  if (destination->is_wildcard()) {
    const Gid loopback = ipv4 ? Address::kLoopbackIpv4 : Address::kLoopbackIpv6;
    result.remote.gid = result.local.is_wildcard() ? loopback : result.local.gid;
  }
  // On the ports of the kernel's CM the addresses choose the port, and kernel::Paths puts a given path in.
  Status failure = wish.has_path ? follow_given_path(router, wish, routed, result) : MADMUX_E_NO_DEVICE;
  if (wish.has_path && failure != MADMUX_E_NO_ADDRESS) return failure;
  const bool may_be_gid = !has_ip_header(end) && !ipv4 && result.remote.scope == 0 &&
                          (wish.native.is_set || !result.remote.is_loopback());
  if (may_be_gid && resolve_gids(router, wish, result)) return 0;
  if (wish.native.is_set) return MADMUX_E_NO_DEVICE;
  std::optional<Source> chosen;
  for (const auto& [id, port] : router.ports()) {
    if (!port.is_named(library::device_name(wish.device), wish.port_num) || !can_carry(port, end) ||
        (wish.has_path && !port.by_kernel))
      continue;
    if (port.link_layer == LinkLayer::InfiniBand && !port.by_kernel && !has_ipoib(port)) {
      failure = MADMUX_E_NEED_PATH;  // the kernel finds a peer's GID by IPoIB
      continue;
    }
    const auto candidate = source_on(router, id, wish, result, routed);
    if (!port.simulated && (candidate || !names_source(result)) && !has_route(wish, result, routed))
      return MADMUX_E_NO_ROUTE;
    if (!candidate && !result.local.is_wildcard() && failure == MADMUX_E_NO_DEVICE)
      failure = MADMUX_E_NO_ADDRESS;
    if (candidate &&
        (goes_before(router, id, result.port) || router.owner_of(id, result.remote.gid) != kNoClient)) {
      chosen = candidate;
      result.port = id;
    }
  }
  if (!chosen) return failure;
  fill_roce_path(router, *chosen, wish.route, result);
  return 0;
}

}  // namespace madmux::cm
