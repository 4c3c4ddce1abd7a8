#include "src/fabric/host_addresses.hpp"

#include <net/if.h>
#include <netlink/route/addr.h>
#include <sys/socket.h>

namespace madmux {
namespace {

using Request = std::unique_ptr<rtnl_addr, decltype(&rtnl_addr_put)>;

// A single address, so that the host gains no route to a subnet.
Request request_for(const HostAddress& address) {
  Request request(rtnl_addr_alloc(), rtnl_addr_put);
  const uint8_t* bytes = address.gid.bytes.data();
  const bool ipv4 = address.gid.is_ipv4();
  nl_addr* local = ipv4 ? nl_addr_build(AF_INET, bytes + 12, 4) : nl_addr_build(AF_INET6, bytes, 16);
  rtnl_addr_set_local(request.get(), local);
  nl_addr_put(local);
  rtnl_addr_set_prefixlen(request.get(), ipv4 ? 32 : 128);
  rtnl_addr_set_ifindex(request.get(), static_cast<int>(index_of_netdev(address.netdev)));
  return request;
}

}  // namespace

std::string ip_add_command(const HostAddress& address) {
  const bool ipv4 = address.gid.is_ipv4();
  return fmt::format("ip addr add {}/{} dev {}{}", address.gid.to_ip_string(), ipv4 ? 32 : 128,
                     address.netdev, ipv4 ? "" : " nodad preferred_lft 0");
}

unsigned index_of_netdev(const std::string& name) { return ::if_nametoindex(name.c_str()); }

Result<HostAddresses> HostAddresses::open() {
  Socket requests(nl_socket_alloc(), nl_socket_free);
  Socket changes(nl_socket_alloc(), nl_socket_free);
  int error = requests && changes ? nl_connect(requests.get(), NETLINK_ROUTE) : -NLE_NOMEM;
  if (error == 0) error = nl_connect(changes.get(), NETLINK_ROUTE);
  if (error == 0)
    error = nl_socket_add_memberships(changes.get(), RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV6_IFADDR,
                                      RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV6_ROUTE, RTNLGRP_TC, 0);
  if (error != 0)
    return fail("cannot open netlink: {}; the daemon needs AF_NETLINK to follow addresses",
                nl_geterror(error));
  return HostAddresses(std::move(requests), std::move(changes));
}

Result<> HostAddresses::add(const HostAddress& address) const {
  const Request request = request_for(address);
  if (!address.gid.is_ipv4()) {
    // The guest holds the address too, and the host must not pick it as a source.
    rtnl_addr_set_flags(request.get(), IFA_F_NODAD);
    rtnl_addr_set_valid_lifetime(request.get(), UINT32_MAX);
    rtnl_addr_set_preferred_lifetime(request.get(), 0);
  }
  const int error = rtnl_addr_add(requests_.get(), request.get(), NLM_F_EXCL);
  if (error == 0) return {};
  return fail("cannot add {} to {}: {}; give the daemon CAP_NET_ADMIN, or run '{}'",
              address.gid.to_ip_string(), address.netdev, nl_geterror(error), ip_add_command(address));
}

Result<> HostAddresses::remove(const HostAddress& address) const {
  const int error = rtnl_addr_delete(requests_.get(), request_for(address).get(), 0);
  if (error == 0 || error == -NLE_NOADDR || error == -NLE_NODEV) return {};
  return fail("cannot remove {} from {}: {}; give the daemon CAP_NET_ADMIN", address.gid.to_ip_string(),
              address.netdev, nl_geterror(error));
}

int HostAddresses::changes_fd() const { return nl_socket_get_fd(changes_.get()); }

bool HostAddresses::drain_changes() const {
  // Only the fact of a change matters, so an overrun (ENOBUFS) loses nothing.
  bool changed = false;
  struct {
    nlmsghdr header;
    rtmsg route;
  } start{};
  for (; ::recv(changes_fd(), &start, sizeof start, MSG_DONTWAIT) >= 0 || errno == ENOBUFS; start = {}) {
    // An offloaded switch changes the later types, classes and filters, all the time, and a routing daemon
    // its routes.
    const uint16_t type = start.header.nlmsg_type;
    const uint8_t maker = start.route.rtm_protocol;
    const bool is_learned = (type == RTM_NEWROUTE || type == RTM_DELROUTE) && maker != RTPROT_BOOT &&
                            maker != RTPROT_STATIC && maker != RTPROT_DHCP && maker != RTPROT_KERNEL;
    changed = changed || (type <= RTM_DELQDISC && !is_learned);
  }
  return changed;
}

}  // namespace madmux
