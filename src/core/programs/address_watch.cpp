#include "src/core/programs/address_watch.hpp"

namespace madmux::cm {

void AddressWatch::forget_unused() {
  const auto is_unused = [this](const auto& entry) {
    return !ids_.by_address().contains(entry.second.address);
  };
  if (std::ranges::any_of(absences_.all(), is_unused)) ports_changed();
}

bool AddressWatch::is_absent(const Ids::PortAddress& address) const {
  const PortInfo& port = ports_.at(address.port);
  return port.is_usable() && !port.simulated && !port.has_for_host(address.gid, address.netdev);
}

// In the order of their making, so that a session reports the cause, and not the ending of its channels.
std::set<Id> AddressWatch::find_stranded(Instant now) {
  std::map<Ids::PortAddress, Instant> deadlines;
  for (const auto& [key, absence] : std::map(absences_.all())) {
    if (ids_.by_address().contains(absence.address) && is_absent(absence.address)) {
      deadlines[absence.address] = std::min(absence.deadline, now + kLongAbsence);
    } else {
      absences_.erase(key);
    }
  }
  std::set<Id> stranded;
  deadline_ = Instant::max();
  for (const auto& [address, users] : ids_.by_address()) {
    if (!ports_.at(address.port).is_usable()) stranded.insert(users.begin(), users.end());
    if (!is_absent(address)) continue;
    const auto [entry, is_new] = deadlines.try_emplace(address, now + kLongAbsence);
    if (is_new) absences_.put(numbers_.next(), {address, entry->second});
    if (entry->second > now) {
      deadline_ = std::min(deadline_, entry->second);
    } else {
      std::ranges::copy_if(users, std::inserter(stranded, stranded.end()),
                           [this](Id id) { return !ids_.at(id).options.keep_address; });
    }
  }
  return stranded;
}

// An IPoIB bond takes its addresses to another port as it fails over, so ports do not count here.
void AddressWatch::report_failovers() {
  auto before = std::exchange(bond_macs_, {});
  std::set<ScopedAddress> moved;
  for (const auto& [id, port] : ports_) {
    for (const GidEntry& entry : port.gids) {
      const ScopedAddress address{entry.gid, scope_of(entry.gid, entry.netdev_index)};
      if (entry.bond_mac != 0) bond_macs_[address] = entry.bond_mac;
    }
  }
  for (const auto& [address, mac] : before) {
    const auto is_needed = [&, gid = address.first](const auto& port) {
      return ids_.needs_address(port.first, gid);
    };
    if (!bond_macs_.contains(address) && std::ranges::any_of(ports_, is_needed)) bond_macs_[address] = mac;
    if (bond_macs_.contains(address) && bond_macs_.at(address) != mac) moved.insert(address);
  }
  if (moved.empty()) return;
  for (const auto& [place, users] : ids_.by_address()) {
    for (const Id id : users) {
      const Endpoint& end = ids_.at(id);
      const bool has_moved = moved.contains({place.gid, place.netdev}) ||
                             moved.contains({end.local.gid, scope_of(end.local.gid, end.local.scope)});
      if (has_moved && end.options.keep_address && !end.is_unread_request())
        events_.post_unless_unread(end, {MADMUX_EVENT_ADDRESS_CHANGED});
    }
  }
}

void AddressWatch::review(Instant now) {
  if (now < deadline_) return;
  for (const Id id : find_stranded(now)) {
    const Endpoint* end = ids_.find(id);
    if (!end || end->finished) continue;
    const uint8_t type =
        ports_.at(end->port).is_usable() ? MADMUX_EVENT_ADDRESS_GONE : MADMUX_EVENT_DEVICE_GONE;
    connections_.fail(*end, {type});
    deadline_ = now;  // to forget the absence
  }
  report_failovers();
}

}  // namespace madmux::cm
