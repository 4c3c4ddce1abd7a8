#include "client/preload/address.hpp"

#include <endian.h>
#include <linux/capability.h>
#include <sys/syscall.h>

#include <cstring>

#include "proto/cm.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::preload {

size_t address_size(sa_family_t family) {
  switch (family) {
    case AF_INET: return sizeof(sockaddr_in);
    case AF_INET6: return sizeof(sockaddr_in6);
    case AF_IB: return sizeof(sockaddr_ib);
    default: return 0;
  }
}

Address address_from(const void* bytes) {
  Address address = wildcard(AF_UNSPEC);
  memcpy(&address, bytes, sizeof(sa_family_t));
  if (is_ip(address)) memcpy(&address, bytes, address_size(address.sa.sa_family));
  return address;
}

Address wildcard(sa_family_t family, in_port_t port) {
  Address address{.in6 = {}};
  address.sa.sa_family = family;
  return with_port(address, port);
}

bool is_ip(const Address& address) {
  return address.sa.sa_family == AF_INET || address.sa.sa_family == AF_INET6;
}

bool is_link_local(const Address& address) {
  return address.sa.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.in6.sin6_addr);
}

bool is_on_host(const Address& address) {
  const Address any_port = with_port(address, 0);
  const UniqueFd probe(client::open_udp_socket(address.sa.sa_family));
  return probe && bind(probe.get(), &any_port.sa, address_size(address.sa.sa_family)) == 0;
}

bool is_privileged() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3]{};
  syscall(SYS_capget, &header, sets);
  return geteuid() == 0 || sets[0].effective & CAP_TO_MASK(CAP_NET_BIND_SERVICE);
}

sockaddr_ib native_address(const madmux_gid& gid, uint16_t pkey, uint64_t service_id) {
  return {AF_IB, pkey, 0, value_of<ib_addr>(gid.raw), htobe64(service_id), 0, 0};
}

bool is_native(const madmux_info& info) {
  return info.port_space == MADMUX_PS_SERVICE && has_native_port(info.service_id) &&
         (info.port.port_num == 0 || info.port.link_layer == MADMUX_LINK_INFINIBAND);
}

Address gid_address(const sockaddr_ib& address) {
  return {.in6 = {AF_INET6, 0, address.sib_flowinfo, value_of<in6_addr>(address.sib_addr.sib_raw), 0}};
}

madmux_gid gid_of(const Address& address) {
  madmux_gid gid{};
  if (address.sa.sa_family == AF_INET6) memcpy(gid.raw, &address.in6.sin6_addr, sizeof gid.raw);
  if (address.sa.sa_family == AF_INET) {
    gid.raw[10] = gid.raw[11] = 0xff;
    memcpy(gid.raw + 12, &address.in.sin_addr, sizeof(in_addr));
  }
  return gid;
}

}  // namespace madmux::preload
