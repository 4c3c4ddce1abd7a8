#pragma once

// Which port, source address and path a program gets.

#include "src/core/programs/endpoint.hpp"
#include "src/core/router/router.hpp"

namespace madmux::cm {

// Whether programs can use the port, and it has `gid` for the host rather than for a guest.
bool host_can_use(const Router& router, PortId port, const Gid& gid, uint32_t netdev = 0);
PortId port_with_host_address(const Router& router, const Gid& gid,
                              uint32_t netdev);  // kNoPort if none has it

// The version and the netdev of the entry at which a request came, which for one from a client only the table
// can tell.
void find_arrival_entry(const Router& router, const Envelope& request, Resolution& arrival);

Status resolve_path(const Router& router, const Endpoint& end, const library::ResolveBody& wish,
                    Resolution& result);

// Whether a request with IP addresses, on InfiniBand, may reach a listener at all.
bool fits_partition(const PortInfo& port, const Envelope& request, const Resolution& arrival);

}  // namespace madmux::cm
