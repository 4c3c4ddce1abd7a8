#include "src/fabric/routes.hpp"

#include <netlink/route/route.h>
#include <netlink/route/rtnl.h>

#include <algorithm>
#include <array>
#include <memory>

namespace madmux {
namespace {

using Visit = std::function<void(const HostRoute&)>;

Gid gid_of(int family, const nl_addr* address) {
  std::array<uint8_t, 16> bytes{};  // a default route's destination has none
  std::copy_n(static_cast<const uint8_t*>(nl_addr_get_binary_addr(address)),
              std::min<size_t>(nl_addr_get_len(address), bytes.size()), bytes.begin());
  return family == AF_INET ? Gid::from_ipv4(bytes.data()) : Gid::from_bytes(bytes.data());
}

int take_route(nl_msg* message, void* visit) {
  rtnl_route* route = nullptr;
  if (rtnl_route_parse(nlmsg_hdr(message), &route) != 0) return NL_SKIP;
  const std::unique_ptr<rtnl_route, decltype(&rtnl_route_put)> owner(route, rtnl_route_put);
  const int family = rtnl_route_get_family(route);
  if (rtnl_route_get_type(route) != RTN_UNICAST || (family != AF_INET && family != AF_INET6)) return NL_SKIP;
  const nl_addr* destination = rtnl_route_get_dst(route);
  HostRoute found{
      {gid_of(family, destination), nl_addr_get_prefixlen(destination) + (family == AF_INET ? 96 : 0)}};
  const nl_addr* source = rtnl_route_get_pref_src(route);
  if (source && rtnl_route_get_protocol(route) != RTPROT_KERNEL) found.source = gid_of(family, source);
  for (int hop = 0; hop < std::max(rtnl_route_get_nnexthops(route), 1); ++hop) {
    rtnl_nexthop* next = rtnl_route_nexthop_n(route, hop);
    found.netdev = next ? static_cast<uint32_t>(rtnl_route_nh_get_ifindex(next)) : 0;
    (*static_cast<Visit*>(visit))(found);
  }
  return NL_OK;
}

}  // namespace

int for_each_route(nl_sock* socket, const Visit& visit) {
  Visit copy = visit;
  nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, take_route, &copy);
  const int sent = nl_rtgen_request(socket, RTM_GETROUTE, AF_UNSPEC, NLM_F_DUMP);
  const int error = sent < 0 ? sent : nl_recvmsgs_default(socket);
  nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_DEFAULT, nullptr, nullptr);
  return std::min(error, 0);
}

}  // namespace madmux
