#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "proto/gid.hpp"

namespace madmux {

struct AssignedAddress {
  GidPrefix address;
  uint32_t flags;    // IFA_F_*
  uint32_t made_at;  // by netlink's clock
};

// Those of one netdev's addresses that the host has in order to send from them, and not for a guest: the ones
// from DHCP or autoconfiguration, and the oldest of each subnet. Linux's own choice of a source is no guide,
// since for IPv6 it prefers the newest.
std::set<Gid> source_addresses(const std::vector<AssignedAddress>& addresses);

}  // namespace madmux
