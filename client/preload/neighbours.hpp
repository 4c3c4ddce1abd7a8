#pragma once

#include <chrono>

#include "client/preload/address.hpp"
#include "client/socket.hpp"

namespace madmux::preload {

using client::Clock;

// Linux reports an address as resolved only once its next hop has answered ARP or neighbour discovery, and
// programs count on that to notice a host that is down. libmadmux does not wait for it, so the preload does.
class Neighbours {
 public:
  // 0 if the next hop is known, ENODATA while it is not, or the errno of the route lookup.
  int find(const Address& source, const Address& destination);
  // Makes the kernel look for the next hop. Without privilege, only sending something does that.
  static void solicit(const Address& source, const Address& destination);

 private:
  // The latest answer is kept for a moment, since connections to one peer come in bursts.
  Address source_ = wildcard(AF_UNSPEC), destination_ = wildcard(AF_UNSPEC);
  int answer_ = 0;
  Clock::time_point expiry_;
};

}  // namespace madmux::preload
