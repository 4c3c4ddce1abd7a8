#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <tuple>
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

// The operator's choice of netdev for the guests' addresses in a prefix.
struct NamedNetdev {
  GidPrefix prefix;
  std::string netdev;
};

enum class LinkLayer : uint8_t { Ethernet, InfiniBand };

// Linux takes a packet's priority from two bits of its TOS.
constexpr uint8_t kTosPriorities = 4;
constexpr size_t priority_bits_of(uint8_t tos) { return tos >> 3 & (kTosPriorities - 1); }

// A P_Key's top bit says only whether the member is a full one.
constexpr uint16_t kDefaultPkey = 0xffff, kFullMember = 0x8000;
constexpr bool is_same_partition(uint16_t one, uint16_t other) {
  return (one | kFullMember) == (other | kFullMember) && (one | kFullMember) != kFullMember;
}

// An entry of a port's GID table. On iWARP and InfiniBand also an IP address that leads to the port.
struct GidEntry {
  Gid gid;
  uint8_t index = 0;
  RoceVersion roce = RoceVersion::Any;
  std::string netdev{};
  uint32_t netdev_mtu = 0;    // 0 if unknown
  uint32_t netdev_index = 0;  // likewise
  bool foreign = false;       // the netdev is in another network namespace, as a container's macvlan is
  std::array<uint8_t, kTosPriorities> service_levels{};
  uint64_t bond_mac = 0;  // 0 unless the netdev is a bond
  uint16_t pkey = 0;      // these two are an IPoIB netdev's, and 0 for any other
  uint32_t qkey = 0;

  // A RoCE port's first entries, one for each version, follow from its MAC and need no address.
  bool is_default() const { return index < 2 && gid.is_link_local(); }
  uint8_t service_level(uint8_t tos) const { return service_levels[priority_bits_of(tos)]; }
  bool operator==(const GidEntry&) const = default;
};

// The netdev as far as it is part of the address, which only a link-local one's is.
inline uint32_t scope_of(const Gid& gid, uint32_t netdev) { return gid.is_link_local() ? netdev : 0; }

// The entry through which `gid` is used: on that netdev and of that version where there is a choice, or else
// the first. A link-local GID on another netdev is another address, and is not taken.
inline const GidEntry* best_entry(const std::vector<GidEntry>& entries, const Gid& gid, RoceVersion roce,
                                  uint32_t netdev) {
  const auto rank = [&](const GidEntry& entry) {
    return std::tuple(!entry.foreign, netdev != 0 && entry.netdev_index == netdev, entry.roce == roce);
  };
  const GidEntry* best = nullptr;
  for (const GidEntry& entry : entries) {
    if (entry.gid != gid || (scope_of(gid, netdev) != 0 && entry.netdev_index != netdev)) continue;
    if (!best || rank(entry) > rank(*best)) best = &entry;
  }
  return best;
}

// What is known of a port. On a simulated one every GID counts as present, even if it has a GID table.
struct PortInfo {
  std::string device{};
  uint8_t number = 1;
  LinkLayer link_layer = LinkLayer::Ethernet;
  bool simulated = false;
  bool has_fabric = true;  // false for a simulated port with no wire
  bool open = false;       // the daemon is the port's CM agent
  bool by_kernel = false;  // or else the kernel's CM is, and makes programs' connections
  bool is_iwarp = false;
  bool active = false;  // the link is up
  uint64_t node_guid = 0;
  uint32_t device_index = 0;  // the kernel's number for it; known only if by_kernel
  uint16_t lid = 0;
  uint8_t lmc = 0;  // how many of a LID's low bits choose among the port's paths
  std::vector<GidEntry> gids{};
  size_t gid_slots = 0;  // how many entries MADs can be sent from

  // What Linux's RDMA CM would give a RoCE connection that chooses nothing.
  uint8_t default_tos = 0;
  RoceVersion default_roce = RoceVersion::V2;
  uint8_t packet_lifetime = 18;
  bool can_flush = false;

  std::vector<uint16_t> pkeys{};                               // InfiniBand's table
  std::vector<std::pair<uint32_t, GidPrefix>> ipoib_routes{};  // where each of its netdevs leads

  uint16_t pkey_at(uint16_t index) const { return index < pkeys.size() ? pkeys[index] : 0; }
  // As in Linux, full membership goes first.
  std::optional<uint16_t> index_of_pkey(uint16_t pkey) const {
    auto found = std::ranges::find(pkeys, pkey | kFullMember);
    if (found == pkeys.end()) found = std::ranges::find(pkeys, pkey & ~kFullMember);
    if (found == pkeys.end() || !is_same_partition(*found, pkey)) return std::nullopt;
    return static_cast<uint16_t>(found - pkeys.begin());
  }
  bool is_usable() const { return open || by_kernel; }  // by programs
  uint8_t path_bits_of(uint16_t own_lid) const { return own_lid & ((1U << lmc) - 1); }
  // An address takes a slot for each RoCE version.
  bool gid_table_is_full() const {
    const auto has = [this](RoceVersion roce) { return std::ranges::count(gids, roce, &GidEntry::roce) > 0; };
    return gid_slots > 0 && gids.size() + (has(RoceVersion::V1) && has(RoceVersion::V2) ? 2 : 1) > gid_slots;
  }

  bool lists(const Gid& gid) const {
    return std::any_of(gids.begin(), gids.end(), [&](const GidEntry& entry) { return entry.gid == gid; });
  }
  const GidEntry* entry_for(const Gid& gid, RoceVersion roce, uint32_t netdev = 0) const {
    return best_entry(gids, gid, roce, netdev);
  }
  bool has_for_host(const Gid& gid, uint32_t netdev = 0) const {
    const GidEntry* entry = entry_for(gid, RoceVersion::Any, netdev);
    return entry && !entry->foreign;
  }
  bool has_infiniband_gid(const Gid& gid) const {  // and not only such an IPoIB address
    return link_layer == LinkLayer::InfiniBand && std::ranges::any_of(gids, [&](const GidEntry& entry) {
             return entry.gid == gid && entry.pkey == 0;
           });
  }
  bool has_for_container(const Gid& gid) const { return lists(gid) && !has_for_host(gid); }
  // An empty name, or number 0, fits any.
  bool is_open_as(std::string_view name, unsigned port) const { return open && is_named(name, port); }
  bool is_named(std::string_view name, unsigned port) const {
    return (name.empty() || name == device) && (port == 0 || port == number);
  }
  std::string name() const { return device + "-" + std::to_string(number); }
  bool operator==(const PortInfo&) const = default;
};
using PortTable = std::map<PortId, PortInfo>;

}  // namespace madmux
