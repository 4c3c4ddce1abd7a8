#pragma once

#include <infiniband/ib.h>
#include <madmux/madmux.h>

#include "client/route.hpp"

namespace madmux::preload {

using Address = madmux_address;

// The size of a family's sockaddr, or 0 if the RDMA CM has no such family.
size_t address_size(sa_family_t family);
// Copies an IP address; of any other kind, only the family.
Address address_from(const void* bytes);
Address wildcard(sa_family_t family, in_port_t port = 0);

bool is_ip(const Address& address);
// Linux's CM treats a loopback address as it does a wildcard.
inline bool is_any(const Address& address) { return !client::is_specific(address); }
bool is_link_local(const Address& address);
// Whether some interface of the host has it.
bool is_on_host(const Address& address);

bool is_privileged();  // whether the calling thread is root or holds CAP_NET_BIND_SERVICE, now

// In network order. Both families keep it in the same place.
inline in_port_t port_of(const Address& address) { return address.in.sin_port; }
inline Address with_port(Address address, in_port_t port) {
  address.in.sin_port = port;
  return address;
}
madmux_gid gid_of(const Address& address);

// `pkey` is in network order.
sockaddr_ib native_address(const madmux_gid& gid, uint16_t pkey, uint64_t service_id);
// Whether AF_IB addresses can stand for those of this listener or request.
bool is_native(const madmux_info& info);
Address gid_address(const sockaddr_ib& address);  // as the daemon takes it

}  // namespace madmux::preload
