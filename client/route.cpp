#include "client/route.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <memory>

#include "client/rtnetlink.hpp"

namespace madmux::client {
namespace {

using namespace std::chrono_literals;
using Address = madmux_address;

bool is_ipv4(const Address& address) { return address.sa.sa_family == AF_INET; }
socklen_t size_of(const Address& address) {
  return is_ipv4(address) ? sizeof address.in : sizeof address.in6;
}

uint32_t scope_of(const Address& address) {
  const bool link_local = address.sa.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.in6.sin6_addr);
  return link_local ? address.in6.sin6_scope_id : 0;
}

Address address_of(ByteView ip) {
  Address address{.in6 = {}};
  if (ip.size() == sizeof(in_addr)) address.in = {AF_INET, 0, value_of<in_addr>(ip), {}};
  if (ip.size() == sizeof(in6_addr)) address.in6 = {AF_INET6, 0, 0, value_of<in6_addr>(ip), 0};
  return address;
}

// With only what a route depends on, and ::ffff:a.b.c.d as the IPv4 address that it is.
Address plain(const Address& address) {
  if (address.sa.sa_family == AF_UNSPEC) return address_of({});
  const bool mapped = !is_ipv4(address) && IN6_IS_ADDR_V4MAPPED(&address.in6.sin6_addr);
  Address result = address_of(mapped ? ip_of(address).last(sizeof(in_addr)) : ip_of(address));
  if (const uint32_t scope = scope_of(address)) result.in6.sin6_scope_id = scope;
  return result;
}

Question<rtmsg> route_question(const Address& destination, uint32_t flags = 0) {
  rtmsg header{};
  header.rtm_family = destination.sa.sa_family;
  header.rtm_dst_len = header.rtm_src_len = ip_of(destination).size() * 8;
  header.rtm_flags = flags;
  Question question(RTM_GETROUTE, header);
  question.add(RTA_DST, ip_of(destination));
  return question;
}

uint32_t search_netdevs_for(const Address& address) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return 0;
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> all(first, freeifaddrs);
  for (const ifaddrs* one = first; one; one = one->ifa_next) {
    Address other{.in6 = {}};
    if (!one->ifa_addr || one->ifa_addr->sa_family != address.sa.sa_family) continue;
    std::memcpy(&other, one->ifa_addr, size_of(address));
    if (std::ranges::equal(ip_of(other), ip_of(address))) return ::if_nametoindex(one->ifa_name);
  }
  return 0;
}

// The netdev that has this address of the host, or 0. One in a VRF is in no table that a plain question
// reaches.
uint32_t netdev_with(const Rtnetlink& netlink, const Address& address) {
  if (const uint32_t scope = scope_of(address)) return scope;
  auto local = route_question(address, RTM_F_FIB_MATCH);
  const bool found = local.ask(netlink) == 0 && local.header().rtm_type == RTN_LOCAL;
  return found ? value_of<uint32_t>(local.attribute(RTA_OIF)) : search_netdevs_for(address);
}

void read_route(const Question<rtmsg>& answer, const Address& destination, IpRoute& route) {
  if (route.source.sa.sa_family == AF_UNSPEC) route.source = address_of(answer.attribute(RTA_PREFSRC));
  route.hop_limit = value_of<uint32_t>(find_attribute(answer.attribute(RTA_METRICS), RTAX_HOPLIMIT));
  if (answer.header().rtm_type != RTN_UNICAST) return;
  route.netdev = value_of<uint32_t>(answer.attribute(RTA_OIF));
  // RTA_VIA is a gateway of the other family.
  const ByteView via = answer.attribute(RTA_VIA);
  const ByteView gateway =
      via.size() > sizeof(rtvia) ? via.subspan(sizeof(rtvia)) : answer.attribute(RTA_GATEWAY);
  route.has_gateway = !gateway.empty();
  route.next_hop = address_of(route.has_gateway ? gateway : ip_of(destination));
}

// Connecting a UDP socket sends nothing, and shows the source and the default hop limit. 0 or an errno.
int probe(Address destination, IpRoute& route) {
  const UniqueFd udp(open_udp_socket(destination.sa.sa_family));
  if (!udp) return errno;
  constexpr uint16_t kDiscardPort = 9;
  destination.in.sin_port = htons(kDiscardPort);  // at the same place in both families
  Address source = route.source;
  source.in.sin_port = 0;
  if (route.netdev != 0) {
    ::setsockopt(udp.get(), SOL_SOCKET, SO_BINDTOIFINDEX, &route.netdev, sizeof route.netdev);
    if (!is_ipv4(source)) source.in6.sin6_scope_id = route.netdev;
  }
  if (is_specific(source) && ::bind(udp.get(), &source.sa, size_of(source)) != 0) return errno;
  socklen_t size = sizeof route.source;
  if (::connect(udp.get(), &destination.sa, size_of(destination)) != 0 ||
      ::getsockname(udp.get(), &route.source.sa, &size) != 0) {
    return errno;
  }
  int hops = 0;
  size = sizeof hops;
  ::getsockopt(udp.get(), is_ipv4(destination) ? IPPROTO_IP : IPPROTO_IPV6,
               is_ipv4(destination) ? IP_TTL : IPV6_UNICAST_HOPS, &hops, &size);
  if (route.hop_limit == 0) route.hop_limit = static_cast<uint8_t>(hops);
  return 0;
}

bool is_shortage(int error) {
  return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
}

IpRoute ask_kernel(const Address& source, const Address& destination) {
  IpRoute route;
  const bool bound = is_specific(source) && source.sa.sa_family == destination.sa.sa_family;
  if (bound) route.source = source;
  int asked = EOPNOTSUPP;
  if (is_specific(destination)) {
    const Rtnetlink netlink;
    const uint32_t netdev = bound ? netdev_with(netlink, source) : scope_of(destination);
    auto question = route_question(destination);
    if (bound) question.add(RTA_SRC, ip_of(source));
    if (netdev != 0) question.add(RTA_OIF, bytes_of(netdev));
    asked = question.ask(netlink);
    if (asked != 0 && asked != EOPNOTSUPP) return {.error = asked};
    if (asked == 0) read_route(question, destination, route);
  }
  const int probed = probe(destination, route);
  if (asked != 0 || is_shortage(probed)) route.error = probed;
  return route;
}

}  // namespace

bool is_specific(const Address& address) {
  if (address.sa.sa_family == AF_INET6)
    return !IN6_IS_ADDR_UNSPECIFIED(&address.in6.sin6_addr) && !IN6_IS_ADDR_LOOPBACK(&address.in6.sin6_addr);
  const uint32_t ip = ntohl(address.in.sin_addr.s_addr);
  return is_ipv4(address) && ip != INADDR_ANY && ip >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET;
}

bool is_multicast(const Address& address) {
  return address.sa.sa_family == AF_INET6 ? IN6_IS_ADDR_MULTICAST(&address.in6.sin6_addr)
                                          : IN_MULTICAST(ntohl(address.in.sin_addr.s_addr));
}

int open_udp_socket(sa_family_t family) {
  return static_cast<int>(::syscall(SYS_socket, family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

// The latest route is kept for a moment, since connections to one peer come in bursts.
IpRoute find_route(const Address& source, const Address& destination) {
  thread_local struct {
    std::array<sockaddr_in6, 2> ends{};
    IpRoute route;
    std::chrono::steady_clock::time_point expiry;
  } latest;
  const std::array ends{plain(is_specific(source) ? source : address_of({})).in6, plain(destination).in6};
  const auto now = std::chrono::steady_clock::now();
  if (now >= latest.expiry || latest.route.error != 0 || std::memcmp(&ends, &latest.ends, sizeof ends) != 0)
    latest = {ends, ask_kernel(source, destination), now + 10ms};
  return latest.route;
}

int look_up_route(library::ResolveBody& body) {
  const Address source = plain(body.source);
  const IpRoute route = find_route(source, plain(body.destination));
  if (is_shortage(route.error)) {
    errno = route.error;
    return MADMUX_E_SYSTEM;
  }
  body.routed_source = route.error == 0 ? route.source : address_of({});
  body.route = {.netdev = route.netdev,
                .hop_limit = route.hop_limit,
                .known = 1,
                .from_source = is_specific(source),
                .has_gateway = route.has_gateway};
  return 0;
}

}  // namespace madmux::client
