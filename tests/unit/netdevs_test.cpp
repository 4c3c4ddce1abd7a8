// A stack of netdevs: the SL of a TOS, whose address an entry is, and where guests' addresses go.

#include <gtest/gtest.h>

#include "src/fabric/address_placement.hpp"

namespace madmux {
namespace {

using Names = std::vector<std::string>;

GidPrefix prefix(const char* text) { return GidPrefix::parse(text).value_or(GidPrefix{}); }
Gid address(const char* text) { return prefix(text).base; }

class Stack : public testing::Test {
 protected:
  enum : uint32_t { kEth = 2, kBond, kVlan100, kVlan200, kBridge, kTap, kOther };

  Netdev& netdev(uint32_t index) { return all_.at(index - kEth); }
  int service_level(uint32_t index, uint8_t tos) { return Netdevs(all_).service_level(netdev(index), tos); }

  Names place(const std::vector<const char*>& addresses) {
    const Netdevs netdevs(all_);
    std::vector<Gid> gids;
    std::ranges::transform(addresses, std::back_inserter(gids), address);
    Names names;
    for (const auto& place : AddressPlacement(netdevs, *netdevs.find(kBond), named_, held_).place(gids))
      names.push_back(place ? *place : place.error().message);
    return names;
  }

  std::vector<Netdev> all_{
      {.index = kEth, .name = "eth0", .master = kBond},
      {.index = kBond,
       .name = "bond0",
       .kind = Netdev::Kind::Bond,
       .mac = 1,
       .addresses = {prefix("10.0.0.1/8"), prefix("fe80::1/64")}},
      {.index = kVlan100,
       .name = "bond0.100",
       .kind = Netdev::Kind::Vlan,
       .parent = kBond,
       .addresses = {prefix("10.1.0.1/16"), prefix("2001:db8::1/64"), prefix("fe80::1/64")},
       .egress_map = {1, 0, 3, 0, 4, 0, 6}},
      {.index = kVlan200,
       .name = "bond0.200",
       .kind = Netdev::Kind::Vlan,
       .parent = kBond,
       .master = kBridge,
       .egress_map = {0, 0, 5}},
      {.index = kBridge,
       .name = "br0",
       .kind = Netdev::Kind::Bridge,
       .addresses = {prefix("203.0.113.1/24")}},
      {.index = kTap, .name = "vnet0", .master = kBridge},
      {.index = kOther, .name = "eno1", .addresses = {prefix("198.51.100.1/24")}}};
  std::vector<NamedNetdev> named_;
  std::set<HostAddress> held_;
};

TEST_F(Stack, TheTosBecomesTheSlThroughAVlansEgressMap) {
  for (const auto& [tos, level] : {std::pair(0, 1), {104, 3}, {106, 3}, {16, 6}, {184, 4}, {96, 1}})
    EXPECT_EQ(service_level(kVlan100, tos), level) << tos;
  EXPECT_EQ(service_level(kBridge, 104), 5);
  EXPECT_EQ(service_level(kBond, 104), 0);
}

TEST_F(Stack, TrafficClassesComeBeforeTheEgressMap) {
  netdev(kBond).traffic_classes = {0, 0, 2};
  EXPECT_EQ(service_level(kVlan100, 104), 2);
  EXPECT_EQ(service_level(kBridge, 104), 2);
  EXPECT_EQ(service_level(kBond, 104), 0) << "the first netdev below decides";
  netdev(kEth).traffic_classes = {0, 0, 7};
  EXPECT_EQ(service_level(kBond, 104), 7);
  EXPECT_EQ(service_level(kEth, 104), 7);
}

TEST_F(Stack, AContainersEntryIsForeignThoughItsNetdevHasAHostsName) {
  std::vector<GidEntry> entries{{address("fe80::99"), 0, RoceVersion::V2, "bond0", 0, kBond},
                                {address("10.1.0.1"), 2, RoceVersion::V2, "bond0.100", 0, kVlan100},
                                {address("10.0.0.50"), 3, RoceVersion::V2, "eth0", 0, kEth},
                                {address("10.0.0.51"), 4, RoceVersion::V2, "net1"}};
  Netdevs(all_).describe(entries);
  for (size_t i = 0; i < entries.size(); ++i) EXPECT_EQ(entries[i].foreign, i >= 2) << i;
  EXPECT_EQ(entries[1].service_level(104), 3);
  EXPECT_EQ(std::pair(entries[0].bond_mac, entries[1].bond_mac), std::pair(1UL, 0UL));
}

TEST(Ipoib, APortHasTheAddressesAndRoutesOfTheNetdevsWithItsGuid) {
  const auto ipoib = [](uint32_t index, uint64_t guid, uint16_t pkey, const char* own) {
    return Netdev{
        .index = index, .mac = guid, .addresses = {prefix(own)}, .pkey = pkey, .routes = {prefix(own)}};
  };
  PortInfo port{.link_layer = LinkLayer::InfiniBand, .gids = {{address("fe80::2:c903:0:1")}}};
  Netdevs({ipoib(2, 0x2c90300000001, 0xffff, "10.0.0.1/24"), ipoib(3, 0x2c90300000001, 0x8001, "10.1.0.1/24"),
           ipoib(4, 0x2c90300000002, 0xffff, "10.2.0.1/24")})
      .add_ipoib(port);
  ASSERT_EQ(port.gids.size(), 3U);
  EXPECT_EQ(std::pair(port.gids[1].gid, +port.gids[1].pkey), std::pair(address("10.0.0.1"), 0xffff));
  EXPECT_EQ(std::pair(port.gids[2].gid, +port.gids[2].pkey), std::pair(address("10.1.0.1"), 0x8001));
  ASSERT_EQ(port.ipoib_routes.size(), 2U);
  EXPECT_EQ(port.ipoib_routes[1].first, 3U);
  EXPECT_TRUE(port.ipoib_routes[1].second.contains(address("10.1.0.9")));
}

TEST_F(Stack, AnAddressGoesWhereItsSubnetIs) {
  EXPECT_EQ(place({"10.2.0.9", "10.1.0.9", "2001:db8::9", "203.0.113.9"}),
            (Names{"bond0", "bond0.100", "bond0.100", "br0"}));
  EXPECT_EQ(place({"198.51.100.9"}), Names{"bond0"}) << "eno1 is not above the port";
}

TEST_F(Stack, ALinkLocalAddressGoesWithItsGuestsOthers) {
  EXPECT_EQ(place({"fe80::9"}), Names{"bond0"});
  held_ = {{address("fe80::9"), "bond0"}};
  EXPECT_EQ(place({"fe80::9", "203.0.113.9"}), (Names{"br0", "br0"}));
  held_ = {{address("fe80::9"), "br0"}};
  EXPECT_EQ(place({"fe80::9"}), Names{"br0"});
  EXPECT_EQ(place({"10.1.0.9", "203.0.113.9", "fe80::9"}).back(), "br0");
}

TEST_F(Stack, AnAddressStaysWhileItsSubnetIsAway) {
  held_ = {{address("203.0.113.9"), "br0"}};
  netdev(kBridge).addresses = {prefix("203.0.113.9")};
  EXPECT_EQ(place({"203.0.113.9"}), Names{"br0"});
  netdev(kVlan100).addresses = {prefix("203.0.113.1/24")};
  EXPECT_EQ(place({"203.0.113.9"}), Names{"bond0.100"});
}

TEST_F(Stack, TheConfigsNetdevComesFirst) {
  named_ = {{prefix("10.0.0.0/8"), "eno1"}, {prefix("10.0.0.0/8"), "br0"}, {prefix("10.3.0.0/16"), "eno1"}};
  EXPECT_EQ(place({"10.1.0.9", "fe80::9"}), (Names{"br0", "br0"}));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "eno1 does not exist or is not stacked on bond0",
                      place({"10.3.0.9"}).front());
}

TEST_F(Stack, ABridgeTakesTheAddressesOfItsPort) {
  netdev(kBond).master = kBridge;
  EXPECT_EQ(place({"fe80::9"}), Names{"br0"});
}

}  // namespace
}  // namespace madmux
