#include "src/core/handshake/addressing.hpp"

#include "src/core/programs/views.hpp"

namespace madmux::cm {
namespace {

// The values that Linux's RDMA CM gives a RoCE path.
constexpr uint8_t kPacketLifetime = 18, kHopLimit = 64;
constexpr uint16_t kDefaultPkey = 0xffff;
constexpr uint8_t kMtu256 = 1, kMtu1024 = 3, kMtu4096 = 5;

uint8_t path_mtu(uint32_t netdev_mtu) {
  constexpr uint32_t kRoceHeaderBytes = 96;
  if (netdev_mtu == 0) return kMtu1024;
  uint8_t mtu = kMtu4096;
  while (mtu > kMtu256 && (128U << mtu) + kRoceHeaderBytes > netdev_mtu) --mtu;
  return mtu;
}

// One of the host's addresses on `port` that can talk to `peer`. `netdev` may be empty, for any.
std::optional<Gid> other_host_address(const Router& router, PortId port, const Gid& peer,
                                      std::string_view netdev) {
  for (const GidEntry& entry : router.port(port).gids) {
    if (entry.gid.is_ipv4() == peer.is_ipv4() && entry.gid.is_link_local() == peer.is_link_local() &&
        (netdev.empty() || entry.netdev == netdev) && host_can_use(router, port, entry.gid)) {
      return entry.gid;
    }
  }
  return std::nullopt;
}

// The source GID for `result` on one port, if that port leads to the destination.
std::optional<Gid> source_on(const Router& router, PortId id, const library::ResolveBody& wish,
                             const Resolution& result, const Address& routed) {
  const PortInfo& port = router.port(id);
  const Gid& peer = result.remote.gid;
  if (!result.local.is_wildcard() && !result.local.is_loopback()) {
    return host_can_use(router, id, result.local.gid) ? std::optional(result.local.gid) : std::nullopt;
  }
  // A simulation must not depend on the routes of the machine that it runs on.
  if (port.simulated) {
    if (result.remote.is_loopback()) return peer;
    return peer.is_ipv4() ? Address::kLoopbackIpv4 : Address::kLoopbackIpv6;
  }
  if (result.remote.is_loopback()) return other_host_address(router, id, peer, {});
  if (host_can_use(router, id, routed.gid)) return routed.gid;
  // Guests' addresses are on the host's netdev too, so the routing table may well choose one.
  if (const GidEntry* entry = port.entry_for(routed.gid, RoceVersion::Any)) {
    return other_host_address(router, id, peer, entry->netdev);
  }
  return wish.device[0] != 0 ? other_host_address(router, id, peer, {}) : std::nullopt;
}

void fill_roce_path(const Router& router, const Gid& source, Resolution& result) {
  const PortInfo& port = router.port(result.port);
  const Gid destination = result.remote.is_loopback() ? source : result.remote.gid;
  const GidEntry* entry = port.entry_for(source, RoceVersion::V2);
  madmux_path& path = result.path;
  std::ranges::copy(source.bytes, path.sgid.raw);
  std::ranges::copy(destination.bytes, path.dgid.raw);
  path.pkey = kDefaultPkey;
  path.packet_lifetime = kPacketLifetime;
  path.mtu = path_mtu(entry ? entry->netdev_mtu : 0);
  // pvrdma gives every QP this MTU, whatever was agreed.
  if (router.owner_of(result.port, destination) != kNoClient) path.mtu = std::min(path.mtu, kMtu1024);
  result.roce = entry ? entry->roce : RoceVersion::Any;
  path.hop_limit = result.roce == RoceVersion::V1 ? 1 : kHopLimit;
  if (result.local.is_wildcard()) result.local.gid = result.remote.is_loopback() ? result.remote.gid : source;
  if (source.is_link_local()) result.local.scope = result.remote.scope;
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
    const bool names_source = !result.local.is_wildcard() && !result.local.is_loopback();
    if (port.link_layer == LinkLayer::Ethernet && names_source && result.local.gid != source) break;
    result.port = id;
    result.path = wish.path;
    if (const GidEntry* entry = port.entry_for(source, RoceVersion::V2)) result.roce = entry->roce;
    const bool source_fits = source.is_ipv4() == result.remote.gid.is_ipv4();
    const bool over_ipoib = port.link_layer == LinkLayer::InfiniBand && routed.is_set();
    if (result.local.is_wildcard() && (over_ipoib || source_fits))
      result.local.gid = over_ipoib ? routed.gid : source;
    return 0;
  }
  return MADMUX_E_NO_ADDRESS;
}

}  // namespace

bool host_can_use(const Router& router, PortId port, const Gid& gid) {
  const PortInfo& info = router.port(port);
  return info.open && !gid.is_zero() && !gid.is_multicast() && (info.simulated || info.lists(gid)) &&
         router.owner_of(port, gid) == kNoClient;
}

PortId port_with_host_address(const Router& router, const Gid& gid) {
  for (const auto& [id, port] : router.ports()) {
    if (host_can_use(router, id, gid)) return id;
  }
  return kNoPort;
}

Status resolve_path(const Router& router, const library::ResolveBody& wish, const Address& bound,
                    Resolution& result) {
  const auto destination = from_socket_address(wish.destination), source = from_socket_address(wish.source);
  const Address routed = from_socket_address(wish.routed_source).value_or(Address{});
  if (!destination || !source || !destination->is_set()) return MADMUX_E_FAMILY;
  if (destination->gid.is_multicast()) return MADMUX_E_INVALID;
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
  if (wish.has_path) return follow_given_path(router, wish, routed, result);

  Status failure = MADMUX_E_NO_DEVICE;
  std::optional<Gid> chosen;
  for (const auto& [id, port] : router.ports()) {
    if (!port.is_open_as(library::device_name(wish.device), wish.port_num)) continue;
    if (port.link_layer == LinkLayer::InfiniBand) {
      failure = MADMUX_E_NEED_PATH;
      continue;
    }
    if (!port.simulated && !routed.is_set() && !result.remote.is_loopback()) return MADMUX_E_NO_ROUTE;
    const auto candidate = source_on(router, id, wish, result, routed);
    if (!candidate && !result.local.is_wildcard() && failure == MADMUX_E_NO_DEVICE)
      failure = MADMUX_E_NO_ADDRESS;
    if (candidate && (!chosen || router.owner_of(id, result.remote.gid) != kNoClient)) {
      chosen = candidate;
      result.port = id;
    }
  }
  if (!chosen) return failure;
  fill_roce_path(router, *chosen, result);
  return 0;
}

}  // namespace madmux::cm
