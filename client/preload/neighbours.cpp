#include "client/preload/neighbours.hpp"

#include <linux/neighbour.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>

#include <cerrno>
#include <cstring>
#include <span>
#include <vector>

#include "src/base/unique_fd.hpp"

namespace madmux::preload {
namespace {

using namespace std::chrono_literals;
using Bytes = std::span<const uint8_t>;

constexpr in_port_t kDiscardPort = 9;

template <typename Value>
Bytes bytes_of(const Value& value) {
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

template <typename Value>
Value value_of(Bytes bytes) {
  Value value{};
  if (bytes.size() >= sizeof value) memcpy(&value, bytes.data(), sizeof value);
  return value;
}

Bytes ip_of(const Address& address) {
  return address.sa.sa_family == AF_INET ? bytes_of(address.in.sin_addr) : bytes_of(address.in6.sin6_addr);
}

// One rtnetlink request and its reply. libnl is not used: it would be loaded into every process that the
// program starts, and it can only fetch the whole neighbour table.
template <typename Header>
class Question {
 public:
  Question(uint16_t type, const Header& header) {
    append(bytes_of(nlmsghdr{0, type, NLM_F_REQUEST, 1, 0}));
    append(bytes_of(header));
  }

  void add(uint16_t attribute, Bytes value) {
    append(bytes_of(rtattr{static_cast<uint16_t>(RTA_LENGTH(value.size())), attribute}));
    append(value);
  }

  // 0 or the kernel's errno. If netlink itself is out of reach, EOPNOTSUPP.
  int ask(int netlink) {
    const auto length = static_cast<uint32_t>(message_.size());
    memcpy(message_.data(), &length, sizeof length);
    if (send(netlink, message_.data(), length, 0) < 0) return EOPNOTSUPP;
    message_.resize(4096);
    const ssize_t size = recv(netlink, message_.data(), message_.size(), MSG_DONTWAIT);
    if (size < static_cast<ssize_t>(NLMSG_SPACE(sizeof(Header)))) return EOPNOTSUPP;
    message_.resize(size);
    return value_of<nlmsghdr>(message_).nlmsg_type == NLMSG_ERROR ? -value_of<int>(body()) : 0;
  }

  Header header() const { return value_of<Header>(body()); }

  Bytes attribute(uint16_t wanted) const {
    for (Bytes rest = body().subspan(NLMSG_ALIGN(sizeof(Header)));;) {
      const auto found = value_of<rtattr>(rest);
      if (found.rta_len < sizeof found || RTA_ALIGN(found.rta_len) > rest.size()) return {};
      if (found.rta_type == wanted) return rest.first(found.rta_len).subspan(sizeof found);
      rest = rest.subspan(RTA_ALIGN(found.rta_len));
    }
  }

 private:
  void append(Bytes bytes) {
    for (const uint8_t byte : bytes) message_.push_back(byte);
  }
  Bytes body() const { return Bytes(message_).subspan(sizeof(nlmsghdr)); }

  std::vector<uint8_t> message_;
};

int find_neighbour(int netlink, uint8_t family, int interface, Bytes ip) {
  constexpr int kUsable = NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE | NUD_PROBE | NUD_STALE | NUD_DELAY;
  ndmsg header{};
  header.ndm_family = family;
  header.ndm_ifindex = interface;
  Question neighbour(RTM_GETNEIGH, header);
  neighbour.add(NDA_DST, ip);
  const int error = neighbour.ask(netlink);
  if (error) return error == ENOENT ? ENODATA : 0;
  return neighbour.header().ndm_state & kUsable ? 0 : ENODATA;
}

// Where the kernel cannot be asked, the next hop counts as known, and a dead peer shows at connect.
int find_next_hop(const Address& source, const Address& destination) {
  const UniqueFd netlink(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  rtmsg header{};
  header.rtm_family = destination.sa.sa_family;
  header.rtm_dst_len = ip_of(destination).size() * 8;
  header.rtm_src_len = is_any(source) ? 0 : header.rtm_dst_len;
  Question route(RTM_GETROUTE, header);
  route.add(RTA_DST, ip_of(destination));
  if (!is_any(source)) route.add(RTA_SRC, ip_of(source));
  if (is_link_local(destination)) {
    route.add(RTA_OIF, bytes_of((is_link_local(source) ? source : destination).in6.sin6_scope_id));
  }
  if (const int error = route.ask(netlink.get())) return error == EOPNOTSUPP ? 0 : error;
  if (route.header().rtm_type != RTN_UNICAST || !route.attribute(RTA_VIA).empty()) return 0;
  const Bytes gateway = route.attribute(RTA_GATEWAY);
  return find_neighbour(netlink.get(), header.rtm_family, value_of<int>(route.attribute(RTA_OIF)),
                        gateway.empty() ? ip_of(destination) : gateway);
}

bool same_host(const Address& one, const Address& other) {
  const Address first = with_port(one, 0), second = with_port(other, 0);
  return first.sa.sa_family == second.sa.sa_family &&
         memcmp(&first.sa, &second.sa, address_size(first.sa.sa_family)) == 0;
}

}  // namespace

int Neighbours::find(const Address& source, const Address& destination) {
  const auto now = Clock::now();
  if (now >= expiry_ || !same_host(source, source_) || !same_host(destination, destination_)) {
    source_ = source;
    destination_ = destination;
    answer_ = find_next_hop(source, destination);
    expiry_ = now + (answer_ == 0 ? 20ms : 1ms);
  }
  return answer_;
}

void Neighbours::solicit(const Address& source, const Address& destination) {
  const Address from = with_port(source, 0), to = with_port(destination, htons(kDiscardPort));
  const socklen_t size = address_size(to.sa.sa_family);
  const UniqueFd probe(socket(to.sa.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (is_any(source) || bind(probe.get(), &from.sa, size) == 0) sendto(probe.get(), "", 0, 0, &to.sa, size);
}

}  // namespace madmux::preload
