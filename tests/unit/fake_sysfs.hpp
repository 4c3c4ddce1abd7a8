#pragma once

#include <fmt/format.h>

#include "tests/unit/scratch_dir.hpp"

namespace madmux {

// A tree like /sys with one RoCE port, which starts with the GID table of an adapter that has both versions.
class FakeSysfs : public ScratchDir {
 public:
  static constexpr const char *kLinkLocal = "fe80::5054:ff:fe00:1", *kOnBond = "192.0.2.1",
                              *kOnVlan = "198.51.100.1";
  static constexpr uint32_t kBond = 7, kVlan = 9;  // the netdevs' indexes
  static constexpr int kSlots = 12;

  explicit FakeSysfs(const std::string& device = "hca") : port_("class/infiniband/" + device + "/ports/1/") {
    write("class/infiniband/" + device + "/node_guid", "5054:00ff:fe00:0001\n");
    set("link_layer", "Ethernet");
    set("state", "4: ACTIVE");
    write("class/net/bond0/ifindex", std::to_string(kBond) + "\n");
    write("class/net/bond0/mtu", "9000\n");
    write("class/net/bond0.100/ifindex", std::to_string(kVlan) + "\n");
    write("class/net/bond0.100/mtu", "1500\n");
    for (int index = 0; index < kSlots; ++index) clear_gid(index);
    set_pair(0, kLinkLocal, "bond0");
    set_pair(2, kOnBond, "bond0");
    set_pair(4, kLinkLocal, "bond0.100");
    set_pair(6, kOnVlan, "bond0.100");
  }

  void set(const std::string& attribute, const std::string& value) const {
    write(port_ + attribute, value + "\n");
  }
  std::string path_of(const std::string& attribute) const { return path() + "/" + port_ + attribute; }

  void set_gid(int index, const std::string& gid, int version, const std::string& netdev) const {
    set(fmt::format("gid_attrs/types/{}", index), version == 1 ? "IB/RoCE v1" : "RoCE v2");
    set(fmt::format("gid_attrs/ndevs/{}", index), netdev);
    set(fmt::format("gids/{}", index), gid);
  }
  void set_pair(int index, const std::string& gid, const std::string& netdev) const {
    set_gid(index, gid, 1, netdev);
    set_gid(index + 1, gid, 2, netdev);
  }
  void clear_gid(int index) const {
    set(fmt::format("gids/{}", index), "0000:0000:0000:0000:0000:0000:0000:0000");
  }

 private:
  std::string port_;
};

}  // namespace madmux
