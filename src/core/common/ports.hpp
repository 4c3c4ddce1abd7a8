#pragma once

#include <map>
#include <string>
#include <vector>

#include "proto/mad.hpp"
#include "src/core/common/types.hpp"

namespace madmux {

// A port as the operator names it. Number 0 leaves the choice to libibumad.
struct PortName {
  std::string device;
  unsigned number = 1;

  std::string to_string() const { return device + "-" + std::to_string(number); }
  auto operator<=>(const PortName&) const = default;
  static void members(auto& io, auto& self) { io(self.device, self.number); }
};

enum class LinkLayer : uint8_t { Ethernet, InfiniBand };

struct GidEntry {
  Gid gid;
  uint8_t index = 0;
  RoceVersion roce = RoceVersion::Any;
  std::string netdev{};
  uint32_t netdev_mtu = 0;  // 0 if unknown

  bool operator==(const GidEntry&) const = default;
};

// What is known of a port. A simulated one has no GID table: every GID counts as present.
struct PortInfo {
  std::string device{};
  uint8_t number = 1;
  LinkLayer link_layer = LinkLayer::Ethernet;
  bool simulated = false;
  bool has_fabric = true;  // false for a simulated port with no wire
  bool open = false;       // the daemon is the port's CM agent
  bool active = false;     // the link is up
  uint64_t node_guid = 0;
  uint16_t lid = 0;
  std::vector<GidEntry> gids{};

  bool lists(const Gid& gid) const {
    return std::any_of(gids.begin(), gids.end(), [&](const GidEntry& entry) { return entry.gid == gid; });
  }
  // The entry that a GID is used through: of that RoCE version if there is one, or else the newest.
  const GidEntry* entry_for(const Gid& gid, RoceVersion roce) const {
    const GidEntry* best = nullptr;
    for (const GidEntry& entry : gids) {
      if (entry.gid != gid) continue;
      if (entry.roce == roce) return &entry;
      if (!best || entry.roce > best->roce) best = &entry;
    }
    return best;
  }
  // An empty name, or number 0, fits any.
  bool is_open_as(std::string_view name, unsigned port) const {
    return open && (name.empty() || name == device) && (port == 0 || port == number);
  }
  std::string name() const { return device + "-" + std::to_string(number); }
  bool operator==(const PortInfo&) const = default;
};
using PortTable = std::map<PortId, PortInfo>;

}  // namespace madmux
