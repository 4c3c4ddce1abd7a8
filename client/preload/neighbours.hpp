#pragma once

// Linux reports an address as resolved only once its next hop has answered ARP or neighbour discovery, and
// programs count on that to notice a host that is down. libmadmux does not wait for it, so the preload does.

#include "client/preload/address.hpp"

namespace madmux::preload {

// 0 if the next hop is known, ENODATA while it is not, or the errno of the route lookup.
int check_next_hop(const Address& source, const Address& destination);
// Makes the kernel look for the next hop. Without privilege, only sending something does that.
void solicit_next_hop(const Address& source, const Address& destination);

}  // namespace madmux::preload
