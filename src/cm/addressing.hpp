#pragma once

// Which port, source address and path a program gets.

#include "src/cm/endpoint.hpp"
#include "src/core/router/router.hpp"

namespace madmux::cm {

// Nothing for a family other than AF_UNSPEC, AF_INET and AF_INET6.
std::optional<Address> from_socket_address(const madmux_address& address);
madmux_address to_socket_address(const Address& address);
Address address_of(const Gid& gid, uint16_t port);

// The table entry that a GID is used through: of that RoCE version if there is one, or else the newest.
const GidEntry* find_gid_entry(const PortInfo& port, const Gid& gid, RoceVersion roce);
// Whether the port is open, and has `gid` for the host rather than for a guest.
bool host_can_use(const Router& router, PortId port, const Gid& gid);
PortId port_with_host_address(const Router& router, const Gid& gid);  // kNoPort if none has it

struct Resolution {
  PortId port = kNoPort;
  Address local{}, remote{};  // the local port number is left alone
  madmux_path path{};
  RoceVersion roce = RoceVersion::Any;
};

// `bound` is the ID's local address so far.
Error resolve_path(const Router& router, const library::ResolveBody& wish, const Address& bound,
                   Resolution& result);

}  // namespace madmux::cm
