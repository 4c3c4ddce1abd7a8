#pragma once

// The host's netdevs at one moment: how they are stacked, their addresses, and their maps of priorities.

#include <map>
#include <optional>
#include <set>

#include "src/base/result.hpp"
#include "src/core/common/maps.hpp"
#include "src/core/common/ports.hpp"

namespace madmux {

struct Netdev {
  enum class Kind { Other, Vlan, Bond, Bridge };
  using PriorityMap = std::array<uint8_t, 16>;  // from a packet's priority

  uint32_t index = 0;
  std::string name{};
  Kind kind = Kind::Other;
  uint32_t parent = 0;                 // of a VLAN, macvlan or ipvlan
  uint32_t master = 0;                 // the bond or bridge that it is part of
  uint64_t mac = 0;                    // of IPoIB's longer address, the end, which is its port's GUID
  std::vector<GidPrefix> addresses{};  // each with the length of its subnet's prefix
  std::set<Gid> sources{};             // among those: see source_addresses(), and those that a route names
  PriorityMap egress_map{};            // a VLAN's, to the priority in its tag
  std::optional<PriorityMap> traffic_classes{};  // from mqprio
  uint16_t pkey = 0;                             // these two only of IPoIB
  std::vector<GidPrefix> routes{};

  bool has(const Gid& address) const;
};

class Netdevs {
 public:
  static Result<Netdevs> read();

  Netdevs() = default;
  explicit Netdevs(const std::vector<Netdev>& netdevs);

  const std::map<uint32_t, Netdev>& all() const { return by_index_; }
  const Netdev* find(uint32_t index) const { return find_in(by_index_, index); }
  const Netdev* find(const std::string& name) const;

  // `base` and all that is stacked on it. Their addresses are the ones that get into its port's GID table.
  std::vector<const Netdev*> stack_on(const Netdev& base) const;
  // The SL that Linux's RDMA CM gives a path with this TOS.
  uint8_t service_level(const Netdev& netdev, uint8_t tos) const;
  // Adds what sysfs does not say to the entries of a RoCE port, which must have been read before this.
  void describe(std::vector<GidEntry>& entries) const;
  // The GIDs of iWARP and InfiniBand are no IP addresses. These are entries for the ones that lead to the
  // port.
  std::vector<GidEntry> addresses_of(const PortInfo& port) const;
  void add_ipoib(PortInfo& port) const;  // those entries, and their netdevs' routes

 private:
  const Netdev* first_below(const Netdev& netdev) const;

  std::map<uint32_t, Netdev> by_index_;
};

}  // namespace madmux
