#include <gtest/gtest.h>

#include <sys/resource.h>

#include "proto/cm.hpp"
#include "src/fabric/gid_table.hpp"
#include "src/fabric/kernel_release.hpp"
#include "src/fabric/umad_port.hpp"
#include "tests/unit/fake_sysfs.hpp"

namespace madmux {
namespace {

using enum RoceVersion;

Gid gid(const char* text) { return Gid::parse(text).value_or(Gid{}); }

template <typename T>
std::string problem_of(const Result<T>& result) {
  return result ? "no error" : result.error().message;
}

#define EXPECT_HOLDS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

class Sysfs : public testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(table_.reread()); }

  int index_of(const char* address, RoceVersion roce, uint32_t netdev = 0) {
    const auto slot = table_.find(gid(address), roce, netdev).value();
    return slot ? slot->index : -1;
  }
  PortInfo described() const {
    PortInfo port;
    table_.describe(port);
    return port;
  }
  void add_umad(unsigned number, const std::string& device, unsigned port) {
    sysfs_.write(fmt::format("class/infiniband_mad/umad{}/ibdev", number), device + "\n");
    sysfs_.write(fmt::format("class/infiniband_mad/umad{}/port", number), fmt::format("{}\n", port));
  }

  FakeSysfs sysfs_;
  GidTable table_{"hca", 1, LinkLayer::Ethernet, sysfs_.path()};
};

TEST_F(Sysfs, DescribesAPort) {
  sysfs_.set("link_layer", "InfiniBand");
  sysfs_.set("lid", "0x1c");
  sysfs_.set("lid_mask_count", "2");
  const PortInfo info = read_port_info("hca", 1, sysfs_.path()).value();
  EXPECT_EQ(info.node_guid, 0x505400fffe000001U);
  EXPECT_EQ(info.link_layer, LinkLayer::InfiniBand);
  EXPECT_EQ(info.lid, 28);
  EXPECT_EQ(info.path_bits_of(31), 3);
  EXPECT_TRUE(info.active);
  EXPECT_EQ(list_rdma_ports("hca", sysfs_.path()).value(), std::vector<unsigned>{1});
}

TEST_F(Sysfs, PkeysComeInTheOrderOfTheirIndexes) {
  std::vector<uint16_t> pkeys;
  for (uint16_t index = 0; index < 12; ++index) {
    sysfs_.write(fmt::format("class/infiniband/hca/ports/1/pkeys/{}", index),
                 fmt::format("{:#06x}\n", pkeys.emplace_back(0xffff - index)));
  }
  EXPECT_EQ(read_pkeys("hca", 1, sysfs_.path()).value(), pkeys);
  sysfs_.write("class/infiniband/hca/ports/1/pkeys/3", "none\n");
  EXPECT_HOLDS(problem_of(read_pkeys("hca", 1, sysfs_.path())), "pkeys/3");
}

TEST_F(Sysfs, AnAddressIsAGidATypeAndANetdev) {
  EXPECT_EQ(index_of(FakeSysfs::kOnBond, Any), 2);
  EXPECT_EQ(index_of(FakeSysfs::kOnBond, V2), 3);
  EXPECT_EQ(index_of(FakeSysfs::kLinkLocal, V2), 1);
  EXPECT_EQ(index_of(FakeSysfs::kLinkLocal, V1, FakeSysfs::kVlan), 4);
  EXPECT_EQ(index_of(FakeSysfs::kLinkLocal, V2, FakeSysfs::kVlan), 5);
  EXPECT_EQ(index_of(FakeSysfs::kLinkLocal, V2, 99), -1);
  EXPECT_EQ(index_of(FakeSysfs::kOnVlan, V2, 99), 7) << "an address follows its VLAN when that is made anew";
  EXPECT_EQ(index_of("192.0.2.9", Any), -1);
  EXPECT_EQ(described().gids.at(6).netdev_mtu, 1500U);
}

TEST_F(Sysfs, DoesNotTrustAnIndexThatHasBeenReused) {
  sysfs_.set_pair(2, "192.0.2.7", "bond0");
  sysfs_.set_gid(11, FakeSysfs::kOnBond, 2, "bond0");
  const auto arrival = table_.at(11).value().value();
  EXPECT_EQ(std::tuple(arrival.gid, arrival.roce, arrival.netdev),
            std::tuple(gid("192.0.2.1"), V2, FakeSysfs::kBond));
  EXPECT_EQ(index_of(FakeSysfs::kOnBond, V1), 11);
}

TEST_F(Sysfs, OnlyAnArrivalThatAStaleEntryCouldMisleadReadsTheTable) {
  const Gid before = gid(FakeSysfs::kOnBond), now = gid("192.0.2.7");
  sysfs_.set_pair(2, "192.0.2.7", "bond0");
  const auto arrives_at = [&](const Mad& mad) { return table_.at(3, mad).value().value().gid; };
  Mad request = make_message(Kind::Req, 1, 1);
  request.set(req::remote_gid, now);
  EXPECT_EQ(arrives_at(request), now);
  EXPECT_EQ(arrives_at(make_message(Kind::SidrReq, 1, 1)), now);
  EXPECT_EQ(arrives_at(make_message(Kind::Dreq, 1, 1, 1)), before);
}

TEST_F(Sysfs, NoticesThatALinkLocalEntryIsNowAnotherVlans) {
  sysfs_.write("class/net/bond0.200/ifindex", "12\n");
  sysfs_.set_pair(4, FakeSysfs::kLinkLocal, "bond0.200");
  EXPECT_EQ(table_.at(5).value().value().netdev, 12U);
  EXPECT_EQ(index_of(FakeSysfs::kLinkLocal, V2, FakeSysfs::kVlan), -1);
}

TEST_F(Sysfs, ATableIsFullWithNoRoomForBothVersions) {
  sysfs_.set_pair(8, "192.0.2.130", "bond0");
  ASSERT_TRUE(table_.reread());
  EXPECT_FALSE(described().gid_table_is_full());
  sysfs_.set_gid(10, "192.0.2.131", 1, "bond0");
  ASSERT_TRUE(table_.reread());
  EXPECT_TRUE(described().gid_table_is_full());
}

TEST_F(Sysfs, EveryReadThatFailsIsAnError) {
  for (const char* attribute :
       {"../../node_guid", "state", "link_layer", "gid_attrs/types/3", "gid_attrs/ndevs/3", "gids/3",
        "../../../../net/bond0/mtu", "../../../../net/bond0/ifindex"}) {
    const FakeSysfs broken;
    const std::filesystem::path file = broken.path_of(attribute);
    std::filesystem::remove(file);
    std::filesystem::create_directory(file);
    EXPECT_HOLDS(problem_of(read_port_with_gids("hca", 1, broken.path())),
                 file.filename().string() + ": Is a directory");
  }
}

TEST_F(Sysfs, KeepsItsTableWhileThereAreNoDescriptors) {
  rlimit before{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &before), 0);
  const rlimit none{0, before.rlim_max};
  const std::string root = sysfs_.path();
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &none), 0);
  const auto read = table_.reread();
  const int index = index_of(FakeSysfs::kOnVlan, V2);
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &before), 0);
  EXPECT_HOLDS(problem_of(read), "raise the limit on open files");
  EXPECT_EQ(index, 7);
  EXPECT_EQ(described().gids.size(), 8U);
}

TEST_F(Sysfs, RoceDefaultsComeFromConfigfsWhereItHasThem) {
  EXPECT_FALSE(read_roce_defaults("hca", 1, sysfs_.path()).value());
  sysfs_.write("kernel/config/rdma_cm/hca/ports/1/default_roce_mode", "IB/RoCE v1\n");
  EXPECT_HOLDS(problem_of(read_roce_defaults("hca", 1, sysfs_.path())), "default_roce_tos");
  sysfs_.write("kernel/config/rdma_cm/hca/ports/1/default_roce_tos", "106\n");
  const RoceDefaults defaults = read_roce_defaults("hca", 1, sysfs_.path()).value().value();
  EXPECT_EQ(std::pair(+defaults.tos, defaults.version), std::pair(106, V1));
}

TEST_F(Sysfs, OnlyPortsWithMadsAreServed) {
  sysfs_.write("class/infiniband/siw0/ports/1/state", "4: ACTIVE\n");
  EXPECT_EQ(list_mad_ports(sysfs_.path()).value().size(), 2U) << "without ib_umad there is no telling";
  add_umad(0, "hca", 1);
  EXPECT_EQ(list_mad_ports(sysfs_.path()).value(), (std::set<std::pair<std::string, unsigned>>{{"hca", 1}}));
  EXPECT_HOLDS(problem_of(read_port_info("hca", 257, sysfs_.path())), "one byte for a port's number");
}

TEST_F(Sysfs, AnUnopenedPortNamesTheLimitOfLibibumad) {
  add_umad(63, "hca", 1);
  add_umad(64, "hca", 2);
  add_umad(1, "rocep129s0f0v127long", 1);
  const auto told = [&](const char* device, unsigned port) {
    return explain_unopened_umad(device, port, EINVAL, sysfs_.path()).message;
  };
  EXPECT_HOLDS(told("hca", 1), "check /dev/infiniband/umad63");
  EXPECT_HOLDS(told("hca", 2), "knows only the first 64");
  EXPECT_HOLDS(told("rocep129s0f0v127long", 1), "19 characters at most");
  EXPECT_HOLDS(told("siw0", 1), "iWARP");
}

TEST(KernelRelease, DecidesThePacketLifetime) {
  for (const char* older : {"5.14.0-427.el9.x86_64", "6.1.0-31-amd64"})
    EXPECT_EQ(roce_packet_lifetime(older), 18);
  for (const char* newer : {"6.12.122+deb12-amd64", "7.0.1"}) EXPECT_EQ(roce_packet_lifetime(newer), 16);
}

TEST(UmadAddress, CarriesTheConnectionsClass) {
  const Path path{
      .service_level = 3, .global = true, .traffic_class = 104, .hop_limit = 33, .flow_label = 0xabcde};
  const ib_mad_addr_t address = umad_address_for({.path = path}, LinkLayer::Ethernet);
  EXPECT_EQ(std::tuple(address.sl, address.traffic_class, address.hop_limit, be32toh(address.flow_label)),
            std::tuple(3, 104, 33, 0xabcdeU));
  Envelope inbound;
  read_umad_address(address, inbound);
  EXPECT_EQ(inbound.path, path);
}

TEST(UmadAddress, RoceAlwaysHasAGrh) {
  const ib_mad_addr_t address = umad_address_for({.destination = gid("192.0.2.2")}, LinkLayer::Ethernet);
  EXPECT_EQ(address.grh_present, 1);
  EXPECT_EQ(Gid::from_bytes(address.gid), gid("192.0.2.2"));
  EXPECT_EQ(be32toh(address.qpn), 1U);
}

TEST(UmadAddress, InfiniBandAnswersAtTheLidThatAsked) {
  ib_mad_addr_t inbound{};
  inbound.lid = htobe16(0x1234);
  inbound.sl = 3;
  inbound.path_bits = 1;
  inbound.pkey_index = 2;
  Envelope envelope{.source = gid("fe80::1")};
  read_umad_address(inbound, envelope);
  EXPECT_TRUE(envelope.source.is_zero());

  const ib_mad_addr_t answer = umad_address_for(envelope, LinkLayer::InfiniBand);
  EXPECT_EQ(be16toh(answer.lid), 0x1234);
  EXPECT_EQ(std::tuple(answer.sl, answer.path_bits, answer.pkey_index, answer.grh_present),
            std::tuple(3, 1, 2, 0));
}

}  // namespace
}  // namespace madmux
