// The command behind rdma_write_cm_event() and rdma_resolve_addrinfo().

#include "proto/ucma.hpp"
#include "tests/preload/channel.hpp"

namespace madmux::test {
namespace {

struct UserEvent {
  uint32_t id = 0, reserved = 0;
  CmEventType type = CmEventType::User;
  uint32_t status = 0;
  uint64_t argument = 0;
};

TEST_F(Preload, AUserEventComesBackWithItsValues) {
  Child child = program([] {
    EventChannel channel;
    const UserEvent written{.id = channel.create(), .status = 7, .argument = 0x1122334455667788};
    require(channel.attempt(kWriteCmEvent, UserEvent{.id = written.id, .type = CmEventType::Established}) ==
                EINVAL,
            "a forged event is refused");
    channel.command(kWriteCmEvent, written);
    require(channel.is_readable(), "the channel is readable");
    rdma_ucm_event_resp event{};
    channel.command(RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{at(&event)}, sizeof event);
    require(CmEventType{event.event} == written.type && event.id == written.id && event.uid == 1 &&
                event.status == 7 && memcmp(&event.param, &written.argument, sizeof written.argument) == 0,
            "the event is the one that was written");
    channel.command(RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{0, this_host(7000), written.id});
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, AUserEventWakesAReader) {
  Child child = program([] {
    EventChannel channel;
    const uint32_t id = channel.create();
    for (int round = 0; round < 20; ++round) {
      Reader reader(channel);
      channel.command(kWriteCmEvent, UserEvent{.id = id});
      require(reader.result() == static_cast<int>(CmEventType::User), "the reader gets it");
    }
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

}  // namespace
}  // namespace madmux::test
