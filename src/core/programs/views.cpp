#include "src/core/programs/views.hpp"

namespace madmux::cm {
namespace {

uint8_t gid_index_of(const Endpoint& endpoint, const PortInfo& port) {
  const GidEntry* entry = endpoint.entry_on(port);
  return entry ? entry->index : 0;
}

}  // namespace

std::optional<Address> from_socket_address(const madmux_address& address) {
  switch (address.sa.sa_family) {
    case AF_UNSPEC: return Address{};
    case AF_INET:
      return Address{Gid::from_ipv4(reinterpret_cast<const uint8_t*>(&address.in.sin_addr)), 0,
                     ntohs(address.in.sin_port), AF_INET};
    case AF_INET6:
      return Address{Gid::from_bytes(address.in6.sin6_addr.s6_addr), address.in6.sin6_scope_id,
                     ntohs(address.in6.sin6_port), AF_INET6};
    default: return std::nullopt;
  }
}

madmux_address to_socket_address(const Address& address) {
  madmux_address result;
  std::memset(&result, 0, sizeof result);
  result.sa.sa_family = address.family;
  if (address.family == AF_INET) {
    result.in.sin_port = htons(address.port);
    std::memcpy(&result.in.sin_addr, &address.gid.bytes[12], sizeof result.in.sin_addr);
  } else if (address.family == AF_INET6) {
    result.in6.sin6_port = htons(address.port);
    result.in6.sin6_scope_id = address.scope;
    std::ranges::copy(address.gid.bytes, result.in6.sin6_addr.s6_addr);
  }
  return result;
}

Address address_of(const Gid& gid, uint16_t port, uint32_t netdev) {
  return {gid, scope_of(gid, netdev), port, static_cast<uint16_t>(gid.is_ipv4() ? AF_INET : AF_INET6)};
}

madmux_ah_attr view_address_handle(const Endpoint& endpoint, const PortInfo& port) {
  const madmux_path& path = endpoint.path;
  madmux_ah_attr attr{};
  attr.dgid = path.dgid;
  attr.flow_label = path.flow_label;
  attr.dlid = path.dlid;
  attr.sgid_index = gid_index_of(endpoint, port);
  attr.hop_limit = path.hop_limit;
  attr.traffic_class = path.traffic_class;
  attr.sl = path.sl;
  attr.src_path_bits = port.path_bits_of(path.slid);
  attr.static_rate = path.rate;
  attr.is_global = port.link_layer == LinkLayer::Ethernet || path.hop_limit > 0;
  attr.port_num = port.number;
  return attr;
}

madmux_port view_port(const PortInfo& port) {
  madmux_port view{};
  port.device.copy(view.device, sizeof view.device - 1);
  view.node_guid = port.node_guid;
  view.gid_count = static_cast<uint32_t>(port.gids.size());
  view.lid = port.lid;
  view.port_num = port.number;
  view.link_layer = port.link_layer == LinkLayer::Ethernet ? MADMUX_LINK_ETHERNET : MADMUX_LINK_INFINIBAND;
  view.usable = port.is_usable();
  view.by_kernel = port.by_kernel;
  view.iwarp = port.is_iwarp;
  view.active = port.active;
  view.simulated = port.simulated;
  return view;
}

Status describe_port(const PortTable& ports, uint64_t index, madmux_port& port) {
  if (index >= ports.size()) return MADMUX_E_NO_DEVICE;
  port = view_port(std::next(ports.begin(), static_cast<ptrdiff_t>(index))->second);
  return 0;
}

Status describe_gid(const PortTable& ports, uint64_t port_index, uint64_t index, madmux_gid_entry& view) {
  if (port_index >= ports.size()) return MADMUX_E_NO_DEVICE;
  const auto& gids = std::next(ports.begin(), static_cast<ptrdiff_t>(port_index))->second.gids;
  if (index >= gids.size()) return MADMUX_E_NO_ADDRESS;
  const GidEntry& entry = gids[index];
  view = {};
  std::ranges::copy(entry.gid.bytes, view.gid.raw);
  entry.netdev.copy(view.netdev, sizeof view.netdev - 1);
  view.gid_index = entry.index;
  view.roce_version = entry.netdev.empty() ? 0 : static_cast<uint8_t>(entry.roce);
  return 0;
}

madmux_info view_endpoint(const Endpoint& endpoint, const PortInfo* port) {
  madmux_info info{};
  if (port) {
    info.port = view_port(*port);
    info.gid_index = gid_index_of(endpoint, *port);
  }
  info.service_id = endpoint.service_id;
  info.user_data = endpoint.options.user_data;
  info.session = endpoint.is_channel() ? endpoint.parent : 0;
  info.local = to_socket_address(endpoint.local);
  info.remote = to_socket_address(endpoint.remote);
  info.path = endpoint.path;
  // A bound ID is watched by its IPoIB address, which is no GID.
  if (const GidEntry* entry = port ? endpoint.entry_on(*port) : nullptr; entry && entry->pkey != 0)
    std::ranges::copy(port->gids.front().gid.bytes, info.path.sgid.raw);
  info.port_space = endpoint.port_space;
  info.qp_type = endpoint.qp_type;
  info.kind = static_cast<uint8_t>(endpoint.kind);
  info.passive = endpoint.passive;
  return info;
}

madmux_event view_event(const Event& event, const Endpoint& endpoint, const PortInfo* port) {
  madmux_event view{};
  view.id = endpoint.id;
  view.user_data = endpoint.options.user_data;
  view.channel = event.channel;
  view.status = event.status;
  view.channel_index = event.channel_index;
  view.type = event.type;
  view.is_final = event.is_final;
  view.cause = event.cause;
  if (port) {
    port->device.copy(view.device, sizeof view.device - 1);
    view.port_num = port->number;
    if (endpoint.is_sidr()) view.ah_attr = view_address_handle(endpoint, *port);
  }
  if (const auto* peer = std::get_if<PeerMessage>(&event.body)) {
    view.conn = peer->params.held();
    view.info_len = static_cast<uint8_t>(peer->info_length);
    std::ranges::copy(peer->info, view.info);
  } else {
    view.datagram = std::get<madmux_datagram>(event.body);
  }
  return view;
}

}  // namespace madmux::cm
