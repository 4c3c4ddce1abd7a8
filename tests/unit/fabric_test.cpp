#include <gtest/gtest.h>

#include "src/fabric/sysfs.hpp"
#include "src/fabric/umad_port.hpp"
#include "tests/unit/scratch_dir.hpp"

namespace madmux {
namespace {

Gid gid(const char* text) { return Gid::parse(text).value_or(Gid{}); }

class Sysfs : public testing::Test {
 protected:
  void set_gid(int index, const std::string& value, const std::string& type = "RoCE v2") {
    root_.write("hca/ports/1/gids/" + std::to_string(index), value + "\n");
    root_.write("hca/ports/1/gid_attrs/types/" + std::to_string(index), type + "\n");
    root_.write("hca/ports/1/gid_attrs/ndevs/" + std::to_string(index), "eth0\n");
  }
  ScratchDir root_;
};

TEST_F(Sysfs, DescribesAPort) {
  root_.write("hca/node_guid", "5054:00ff:fe00:0001\n");
  root_.write("hca/ports/2/link_layer", "InfiniBand\n");
  root_.write("hca/ports/2/state", "4: ACTIVE\n");
  root_.write("hca/ports/2/lid", "0x1f\n");
  const PortInfo info = read_port_info("hca", 2, root_.path());
  EXPECT_EQ(info.node_guid, 0x505400fffe000001U);
  EXPECT_EQ(info.link_layer, LinkLayer::InfiniBand);
  EXPECT_EQ(info.lid, 31);
  EXPECT_TRUE(info.active);
  EXPECT_EQ(list_rdma_ports("hca", root_.path()), std::vector<unsigned>{2});
}

TEST_F(Sysfs, PicksTheEntryOfTheWantedRoceVersion) {
  set_gid(2, "::ffff:192.0.2.1", "IB/RoCE v1");
  set_gid(3, "::ffff:192.0.2.1");
  set_gid(5, "2001:db8::1");
  GidTable table("hca", 1, root_.path());
  EXPECT_EQ(table.index_of(gid("192.0.2.1"), RoceVersion::Any), 2);
  EXPECT_EQ(table.index_of(gid("192.0.2.1"), RoceVersion::V2), 3);
  EXPECT_EQ(table.index_of(gid("2001:db8::1"), RoceVersion::V1), 5);
  EXPECT_EQ(table.index_of(gid("192.0.2.9"), RoceVersion::Any), std::nullopt);
}

TEST_F(Sysfs, DoesNotTrustAnIndexThatHasBeenReused) {
  set_gid(1, "::ffff:192.0.2.1");
  GidTable table("hca", 1, root_.path());
  set_gid(1, "::ffff:192.0.2.7");
  set_gid(4, "::ffff:192.0.2.1");
  EXPECT_EQ(table.index_of(gid("192.0.2.1"), RoceVersion::Any), 4);
  EXPECT_EQ(table.gid_at(1), gid("192.0.2.7"));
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
