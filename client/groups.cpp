#include "client/groups.hpp"

#include <cerrno>

#include "client/route.hpp"
#include "client/rtnetlink.hpp"
#include "proto/ucma.hpp"

namespace madmux::client {
namespace {

constexpr uint32_t kMulticastQpn = 0xffffff;
constexpr uint8_t kRoutedHopLimit = 64;

// As Linux maps it: only RoCE v2 can carry an IPv4 address as it is.
madmux_gid group_gid(const madmux_address& group, bool is_v2) {
  madmux_gid gid{};
  if (group.sa.sa_family == AF_INET) {
    gid.raw[10] = gid.raw[11] = 0xff;
    if (!is_v2) std::ranges::copy(std::array<uint8_t, 2>{0xff, 0x0e}, gid.raw);
  }
  std::ranges::copy_backward(ip_of(group), std::end(gid.raw));
  return gid;
}

}  // namespace

int Membership::join(const library::Details& details, const madmux_address& group, bool send_only) {
  const madmux_info& info = details.info;
  const bool is_ipv4 = group.sa.sa_family == AF_INET, is_v2 = details.for_groups.roce_version != 1;
  if (!is_ipv4 && group.sa.sa_family != AF_INET6) return MADMUX_E_FAMILY;
  if (!is_multicast(group)) return MADMUX_E_INVALID;
  if (info.qp_type != MADMUX_QP_UD || info.port.port_num == 0 ||
      (info.state != MADMUX_STATE_BOUND && info.state != MADMUX_STATE_RESOLVED)) {
    return MADMUX_E_STATE;
  }
  if (info.port.link_layer != MADMUX_LINK_ETHERNET) {
    const bool is_answer = details.group.qp_num != 0 && (details.joined.send_only != 0) == send_only &&
                           details.joined.address.sa.sa_family == group.sa.sa_family &&
                           std::ranges::equal(ip_of(details.joined.address), ip_of(group));
    group_ = details.group;
    return is_answer ? 0 : kAskDaemon;
  }
  if (!info.port.simulated && details.for_groups.netdev == 0) return MADMUX_E_NO_ADDRESS;

  if (is_v2 && !send_only && !info.port.simulated) {
    group_req request{.gr_interface = details.for_groups.netdev, .gr_group = {}};
    std::memcpy(&request.gr_group, &group, sizeof group);
    if (!socket_.open([&] { return open_udp_socket(group.sa.sa_family); }) ||
        ::setsockopt(socket_.get(), is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP, &request,
                     sizeof request) != 0) {
      return MADMUX_E_SYSTEM;
    }
  }
  group_.qp_num = kMulticastQpn;
  group_.qkey = kRdmaCmQkey;
  madmux_ah_attr& way = group_.ah_attr;
  way.dgid = group_gid(group, is_v2);
  way.sgid_index = static_cast<uint8_t>(details.for_groups.gid_index);
  way.hop_limit = is_v2 ? kRoutedHopLimit : 1;
  way.is_global = 1;
  way.port_num = info.port.port_num;
  return 0;
}

Groups::Key Groups::key_of(madmux_id id, const madmux_address& address) {
  return {id, std::to_array(group_gid(address, true).raw)};
}

int Groups::join(madmux_id id, const library::Details& details, const madmux_address& address, bool send_only,
                 madmux_group& group) {
  const std::lock_guard held(mutex_);
  const auto [entry, is_new] = memberships_.try_emplace(key_of(id, address));
  if (!is_new) return MADMUX_E_IN_USE;
  int error = entry->second.join(details, address, send_only);
  // An answer that is read after a leave is out of date.
  const bool needs_daemon = error == kAskDaemon || (error == 0 && entry->second.group().ah_attr.dlid != 0);
  if (needs_daemon && asked_.insert(entry->first).second) error = kAskDaemon;
  if (error == 0) group = entry->second.group();
  if (error != 0) memberships_.erase(entry);
  return error;
}

int Groups::leave(madmux_id id, const madmux_address& address) {
  const std::lock_guard held(mutex_);
  const Key key = key_of(id, address);
  return memberships_.erase(key) + asked_.erase(key) > 0 ? 0 : MADMUX_E_NO_ADDRESS;
}

bool Groups::is_by_daemon(madmux_id id, const madmux_address& address) {
  const std::lock_guard held(mutex_);
  return asked_.contains(key_of(id, address));
}

void Groups::leave_all(madmux_id id) {
  const std::lock_guard held(mutex_);
  Key first{id, {}}, last = first;
  last.second.fill(UINT8_MAX);
  memberships_.erase(memberships_.lower_bound(first), memberships_.upper_bound(last));
  asked_.erase(asked_.lower_bound(first), asked_.upper_bound(last));
}

}  // namespace madmux::client
