#include "client/preload/neighbours.hpp"

#include <linux/neighbour.h>

#include <chrono>

#include "client/route.hpp"
#include "client/rtnetlink.hpp"

namespace madmux::preload {
namespace {

using namespace std::chrono_literals;

constexpr in_port_t kDiscardPort = 9;

// Where the kernel cannot be asked, the next hop counts as known, and a dead peer shows at connect.
int find_next_hop(const Address& source, const Address& destination) {
  const client::IpRoute route = client::find_route(source, destination);
  if (route.error != 0 || !is_ip(route.next_hop)) return route.error;
  constexpr int kUsable = NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE | NUD_PROBE | NUD_STALE | NUD_DELAY;
  ndmsg header{};
  header.ndm_family = route.next_hop.sa.sa_family;
  header.ndm_ifindex = static_cast<int>(route.netdev);
  client::Question neighbour(RTM_GETNEIGH, header);
  neighbour.add(NDA_DST, client::ip_of(route.next_hop));
  const int error = neighbour.ask(client::Rtnetlink());
  if (error) return error == ENOENT ? ENODATA : 0;
  return neighbour.header().ndm_state & kUsable ? 0 : ENODATA;
}

bool same_host(const Address& one, const Address& other) {
  const Address first = with_port(one, 0), second = with_port(other, 0);
  return first.sa.sa_family == second.sa.sa_family &&
         memcmp(&first.sa, &second.sa, address_size(first.sa.sa_family)) == 0;
}

}  // namespace

// A next hop that is known counts as such for a moment, since connections to one peer come in bursts.
int check_next_hop(const Address& source, const Address& destination) {
  thread_local struct {
    Address source{.in6 = {}}, destination{.in6 = {}};
    std::chrono::steady_clock::time_point expiry;
  } known;
  const auto now = std::chrono::steady_clock::now();
  if (now < known.expiry && same_host(source, known.source) && same_host(destination, known.destination))
    return 0;
  const int error = find_next_hop(source, destination);
  if (error == 0) known = {source, destination, now + 20ms};
  return error;
}

void solicit_next_hop(const Address& source, const Address& destination) {
  const Address from = with_port(source, 0), to = with_port(destination, htons(kDiscardPort));
  const socklen_t size = address_size(to.sa.sa_family);
  const UniqueFd probe(client::open_udp_socket(to.sa.sa_family));
  // The datagram has to take the route that the connection will.
  const uint32_t netdev = client::find_route(source, destination).netdev;
  setsockopt(probe.get(), SOL_SOCKET, SO_BINDTOIFINDEX, &netdev, sizeof netdev);
  if (is_any(source) || bind(probe.get(), &from.sa, size) == 0) sendto(probe.get(), "", 0, 0, &to.sa, size);
}

}  // namespace madmux::preload
