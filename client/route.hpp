#pragma once

// The route to a peer. It is looked up here and not in the daemon, because the caller's routing table counts.

#include "proto/library.hpp"

namespace madmux::client {

struct IpRoute {
  int error = 0;  // the kernel's errno
  madmux_address source{.in6 = {}};
  madmux_address next_hop{
      .in6 = {}};       // AF_UNSPEC if there is no neighbour to ask, or netlink is closed to us
  uint32_t netdev = 0;  // 0 if the route stays on the host, or netlink is closed to us
  uint8_t hop_limit = 0;
  bool has_gateway = false;
};

// Neither unset, nor a wildcard, nor loopback.
bool is_specific(const madmux_address& address);
bool is_multicast(const madmux_address& address);
// One of the kernel's, even where a library such as librspreload has replaced socket().
int open_udp_socket(sa_family_t family);
// As Linux's RDMA CM does it: a source other than a wildcard is given to the lookup, with its netdev, so that
// routing rules apply.
IpRoute find_route(const madmux_address& source, const madmux_address& destination);
// Fills in `routed_source` and `route`. No route is not an error, since the daemon may need none.
int look_up_route(library::ResolveBody& body);

}  // namespace madmux::client
