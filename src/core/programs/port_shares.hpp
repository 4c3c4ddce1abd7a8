#pragma once

#include <sys/types.h>

#include <map>

#include "proto/cm.hpp"
#include "src/core/common/maps.hpp"

namespace madmux::cm {

// How many of the ports that the daemon picks from each user has bound. One may take seven eighths of what
// the others leave, so there is always one for the next.
class PortShares {
 public:
  bool has_room(uid_t user, uint64_t service_id) const {
    const auto count = [&](uid_t of) { return value_in(ports_, {service_id >> 16, of}); };
    return !is_counted(service_id) || count(user) < 7 * (kFreePorts - count(kEverybody));
  }

  void count(uid_t user, uint64_t service_id, int change) {
    if (!is_counted(service_id)) return;
    for (const uid_t of : {user, kEverybody}) {
      if (add_count(bindings_, {service_id, of}, change) == (change > 0 ? 1 : 0))
        add_count(ports_, {service_id >> 16, of}, change);
    }
    bound_[service_id >> 16][(service_id & 0xffff) - kFirstFreePort] =
        bindings_.contains({service_id, kEverybody}) ? 1 : 0;
  }

  // The first from `index` on that nobody has bound, counted from kFirstFreePort. kFreePorts or more for
  // none.
  size_t next_unbound(uint16_t port_space, size_t index) const {
    const auto found = bound_.find(port_space);
    return found == bound_.end() ? index
                                 : std::string_view(found->second.data(), kFreePorts).find('\0', index);
  }

 private:
  static constexpr auto kEverybody = static_cast<uid_t>(-1);

  static bool is_counted(uint64_t service_id) {
    return port_space_of(service_id) && static_cast<uint16_t>(service_id - kFirstFreePort) < kFreePorts;
  }

  std::map<std::pair<uint64_t, uid_t>, int> bindings_, ports_;  // by service ID, and by port space
  std::map<uint64_t, std::array<char, kFreePorts>> bound_;
};

}  // namespace madmux::cm
