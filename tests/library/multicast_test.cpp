// The lab has the host's membership, and the comparison with Linux.

#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

class Multicast : public OnTheWire {
 protected:
  int join(madmux_id id, const char* to, unsigned flags = 0) {
    const madmux_address joined = address(to);
    return madmux_join(program, id, &joined.sa, flags, &group);
  }
  int leave(madmux_id id, const char* from) {
    const madmux_address left = address(from);
    return madmux_leave(program, id, &left.sa);
  }

  madmux_group group{};
};

TEST_F(Multicast, AGroupIsJoinedOnceAndOutlastsTheDaemon) {
  const madmux_id id = program.resolve("239.1.2.3", MADMUX_PS_UDP);
  must(join(id, "239.1.2.3"));
  EXPECT_EQ(gid_of(group.ah_attr.dgid), gid("239.1.2.3"));
  EXPECT_EQ(group.qp_num, 0xffffffU);
  EXPECT_EQ(group.qkey, 0x01234567U);
  must(join(id, "ff0e::5", MADMUX_JOIN_SEND_ONLY));
  EXPECT_EQ(gid_of(group.ah_attr.dgid), gid("ff0e::5"));
  daemon.restart(SIGKILL);
  EXPECT_EQ(join(id, "239.1.2.3"), MADMUX_E_IN_USE);
  EXPECT_EQ(leave(id, "239.1.2.3"), 0);
  EXPECT_EQ(leave(id, "239.1.2.3"), MADMUX_E_NO_ADDRESS);
  must(madmux_destroy(program, id));
  EXPECT_EQ(leave(id, "ff0e::5"), MADMUX_E_NO_ADDRESS);
}

TEST_F(Multicast, OnlyADatagramIdWithAPortJoinsAndNoneConnects) {
  EXPECT_EQ(join(program.create(MADMUX_PS_UDP), "239.1.2.3"), MADMUX_E_STATE);
  EXPECT_EQ(join(program.resolve(kPeer), "239.1.2.3"), MADMUX_E_STATE);
  const madmux_id id = program.resolve("239.1.2.3", MADMUX_PS_UDP);
  EXPECT_EQ(join(id, kPeer), MADMUX_E_INVALID);
  EXPECT_EQ(join(id, "239.1.2.3", 2), MADMUX_E_INVALID);
  const madmux_conn_params params = conn();
  EXPECT_EQ(madmux_connect(program, id, &params), MADMUX_E_INVALID);
  EXPECT_THROW(program.resolve("239.1.2.3"), std::runtime_error);
}

}  // namespace
}  // namespace madmux::test
