#pragma once

// Between the core's types and the library's structs.

#include "src/core/programs/endpoint.hpp"

namespace madmux::cm {

// Nothing for a family other than AF_UNSPEC, AF_INET and AF_INET6.
std::optional<Address> from_socket_address(const madmux_address& address);
madmux_address to_socket_address(const Address& address);
// For the kernel's CM only.
inline Address native_address_of(const Gid& gid) { return {gid, 0, 0, AF_IB}; }
Address address_of(const Gid& gid, uint16_t port, uint32_t netdev = 0);

madmux_port view_port(const PortInfo& port);
Status describe_port(const PortTable& ports, uint64_t index, madmux_port& port);
Status describe_gid(const PortTable& ports, uint64_t port_index, uint64_t index, madmux_gid_entry& view);
madmux_ah_attr view_address_handle(const Endpoint& endpoint, const PortInfo& port);
// `port` is null until the endpoint has one.
madmux_info view_endpoint(const Endpoint& endpoint, const PortInfo* port);
madmux_event view_event(const Event& event, const Endpoint& endpoint, const PortInfo* port);

}  // namespace madmux::cm
