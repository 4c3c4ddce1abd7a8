// The rules that both back ends share, and what the daemon tells the preload of them.

#include "src/core/programs/rules.hpp"

#include <infiniband/verbs.h>

#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {
namespace {

CM_SUITE(Rules);

enum class Served { ByDaemon, ByKernel, ByIwarp };

void serve(Scene& s, Served by) {
  if (by == Served::ByDaemon) return;
  s.host.use_kernel();
  s.host.set_port({.device = "rxe0",
                   .by_kernel = true,
                   .is_iwarp = by == Served::ByIwarp,
                   .active = true,
                   .gids = {{kHost, 0, RoceVersion::V2, "eth0", 1500}}});
}

// The room that the daemon publishes is taken, and not a byte more.
template <typename Body>
void expect_room(Scene& s, unsigned room) {
  EXPECT_EQ(s.must(Query{s.id}).private_data_room, room);
  Body body = with_qp(Body{s.id});
  const std::array<uint8_t, UINT8_MAX> data{};
  body.params.set_data(data.data(), static_cast<uint8_t>(room));
  Body longer = body;
  ++(body.params.more.size != 0 ? longer.params.more.size : longer.params.private_data_len);
  EXPECT_EQ(s.call(longer).error, MADMUX_E_TOO_LONG);
  s.must(body);
}

TEST_P(Rules, ARequestHasTheRoomThatIsPublished) {
  for (const auto& [by, space, room] :
       std::vector<std::tuple<Served, uint16_t, unsigned>>{{Served::ByDaemon, MADMUX_PS_TCP, 56},
                                                           {Served::ByDaemon, MADMUX_PS_UDP, 180},
                                                           {Served::ByDaemon, MADMUX_PS_SERVICE, 92},
                                                           {Served::ByKernel, MADMUX_PS_TCP, 56},
                                                           {Served::ByKernel, MADMUX_PS_UDP, 180},
                                                           {Served::ByIwarp, MADMUX_PS_TCP, 255}}) {
    Scene s(GetParam());
    serve(s, by);
    EXPECT_EQ(s.must(resolve_to(s.id = s.create(space))).private_data_room, room);
    expect_room<Connect>(s, room);
  }
}

TEST_P(Rules, AReplyHasTheRoomThatIsPublished) {
  for (const auto& [stage, room] :
       {std::pair(Stage::Requested, 196U), std::pair(Stage::SidrRequested, 136U)}) {
    Scene s(GetParam(), stage);
    expect_room<Accept>(s, room);
  }
}

TEST_P(Rules, AnIdWithoutAConnectionHasLinuxsInitAttributes) {
  constexpr uint32_t kAlways = IBV_QP_STATE | IBV_QP_PORT;
  constexpr uint32_t kConnected = kAlways | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS;
  constexpr uint32_t kDatagram = kAlways | IBV_QP_PKEY_INDEX | IBV_QP_QKEY;
  for (const auto& [by, space, mask] : std::vector<std::tuple<Served, uint16_t, uint32_t>>{
           {Served::ByDaemon, MADMUX_PS_TCP, kConnected},
           {Served::ByDaemon, MADMUX_PS_UDP, kDatagram},
           {Served::ByKernel, MADMUX_PS_TCP, kConnected},
           {Served::ByKernel, MADMUX_PS_UDP, kDatagram},
           {Served::ByIwarp, MADMUX_PS_TCP, kAlways | IBV_QP_ACCESS_FLAGS}}) {
    Scene s(GetParam());
    serve(s, by);
    for (const Reply& reply : {s.must(bind_to(s.create(space), kHost, kPort + 1)),
                               s.must(resolve_to(s.create(space))), s.must(Query{s.listen(0, space)})}) {
      const madmux_qp_attr& init = reply.qp_attrs[0];
      EXPECT_EQ(init.mask, mask);
      EXPECT_EQ(init.qp_state, IBV_QPS_INIT);
      EXPECT_EQ(init.port_num, 1);
      EXPECT_EQ(init.qp_access_flags, 0U);
      EXPECT_EQ(init.qkey, space == MADMUX_PS_UDP ? 0x01234567U : 0U);
    }
  }
}

TEST_P(Rules, RootThatHasGivenUpItsRightsGetsNoLowPort) {
  Scene s(GetParam());
  s.program = &s.open(0);
  const auto bind = [&](uint16_t port, bool without_privilege) {
    Bind call = bind_to(s.create(), kHost, port);
    call.without_privilege = without_privilege;
    return s.call(call).error;
  };
  EXPECT_EQ(bind(1023, true), MADMUX_E_DENIED);
  EXPECT_EQ(s.host.refusals("privileged_port"), 1U);
  EXPECT_EQ(bind(1023, false), 0);
  EXPECT_EQ(bind(1024, true), 0);
  EXPECT_EQ(bind(0, true), 0);
}

TEST(LowPortRule, WithoutItsCapabilityAProcessHasTheHostsThreshold) {
  const Credentials who{.uid = kAlice, .low_ports = {.end = 500, .has_capability = true}};
  EXPECT_TRUE(cm::may_name(who, false, ip_service_id(PortSpace::Tcp, 499)));
  EXPECT_FALSE(cm::may_name(who, true, ip_service_id(PortSpace::Tcp, 499)));
  EXPECT_TRUE(cm::may_name(who, true, ip_service_id(PortSpace::Tcp, 500)));
}

}  // namespace
}  // namespace madmux::cm_test
