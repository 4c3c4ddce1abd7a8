// Who waits, and who does not, while the kernel's CM is slow to carry out a command.

#include "tests/unit/cm/kernel_scene.hpp"

namespace madmux::cm_test {
namespace {

TEST(KernelThatStalls, AListenersDestroyReturnsOnceTheKernelHasFreedItsPort) {
  KernelScene s(false);
  const madmux_id listener = s.listen();
  s.must(SetOption{listener, MADMUX_OPT_USER_DATA, 77});
  s.news();
  s.kernel.is_stalled = true;
  EXPECT_EQ(s.call(Destroy{listener}).error, kWaitsForKernel);

  const Program& other = s.open();
  EXPECT_EQ(s.call(other, Destroy{listener}).error, MADMUX_E_UNKNOWN_ID) << "nobody else waits";

  s.kernel.is_stalled = false;
  const Reply reply = s.host.repeat(s.program->context);
  EXPECT_EQ(reply.error, 0);
  EXPECT_EQ(reply.user_data, 77U);
  EXPECT_EQ(s.news(), "destroy");
}

// A connection's kernel ID can take seconds to end if its peer is dead, and holds its port until then.
struct EndingConnection : KernelScene {
  explicit EndingConnection(std::optional<Gid> listening_at = {}) : KernelScene(false) {
    if (listening_at) {
      must(bind_to(listener = create(), *listening_at));
      must(Listen{listener});
    }
    connect(kPort);
    kernel.slow = id;
    must(Destroy{id});
    news();
  }
  void let_it_end() {
    EXPECT_FALSE(host.take_freed_port());
    kernel.slow = 0;
    pass(1ms);
    EXPECT_TRUE(host.take_freed_port());
  }
};

TEST(KernelThatStalls, AListenWaitsForItsUsersConnectionFromThatPortToEnd) {
  for (const bool restarts : {false, true}) {
    EndingConnection s;
    s.must(bind_to(s.listener = s.create(), kHost));
    EXPECT_EQ(s.call(Listen{s.listener}).error, kWaitsForPort);
    if (restarts) s.host.restart();
    EXPECT_EQ(s.host.repeat(s.program->context).error, kWaitsForPort);
    EXPECT_EQ(s.host.take_kernel_commands(), "bind");
    s.let_it_end();
    EXPECT_EQ(s.host.repeat(s.program->context).error, 0);
    EXPECT_EQ(s.host.take_kernel_commands(), "destroy listen");
  }
}

TEST(KernelThatStalls, AListenOfAProgramThatHasDiedWaitsForNoConnection) {
  EndingConnection s;
  s.must(bind_to(s.listener = s.create(), kHost));
  EXPECT_EQ(s.call(Listen{s.listener}).error, kWaitsForPort);
  EXPECT_EQ(s.host.repeat_after_farewell(s.program->context).error, MADMUX_E_IN_USE);
  s.kernel.slow = 0;
}

TEST(KernelThatStalls, AListenerServesWhileAWildcardsBindWaitsForAConnection) {
  EndingConnection s(kSecondAddress);
  EXPECT_EQ(s.call(bind_to(s.create(), cm::Address::kAnyIpv4)).error, kWaitsForPort);
  EXPECT_EQ(s.host.take_kernel_commands(), "");
  s.let_it_end();
  EXPECT_EQ(s.host.repeat(s.program->context).error, 0);
  EXPECT_EQ(s.host.take_kernel_commands(), "destroy destroy bind listen");
}

TEST(KernelThatStalls, WhoListensDecidesWhetherAConnectionIsWaitedFor) {
  EndingConnection s;
  s.must(bind_to(s.listener = s.create(), kHost));
  const Descriptor parcel = s.give(s.listener);
  s.program = &s.open(kBob);
  s.must(import_from(parcel));
  s.kernel.errors[Verb::Listen] = EADDRINUSE;
  EXPECT_EQ(s.call(Listen{s.listener}).error, MADMUX_E_IN_USE);
  s.kernel.slow = 0;
}

TEST(KernelThatStalls, AConnectionThatIsEndingStallsNoOtherPortOrUser) {
  EndingConnection s;
  s.must(bind_to(s.listener = s.create(), kHost, kPort + 1));
  s.must(Listen{s.listener});
  s.program = &s.open(kBob);
  s.must(bind_to(s.listener = s.create(), kHost));
  s.kernel.errors[Verb::Listen] = EADDRINUSE;
  EXPECT_EQ(s.call(Listen{s.listener}).error, MADMUX_E_IN_USE);
  s.kernel.slow = 0;
}

TEST(KernelThatStalls, AnEventChannelsCloseReturnsOnceTheKernelHasFreedItsPorts) {
  KernelScene s(false);
  s.event_channel = s.open_event_channel();
  s.listen();
  const uint64_t channel = std::exchange(s.event_channel, {}).context;
  s.kernel.is_stalled = true;
  s.host.close_context(channel);
  EXPECT_EQ(s.call(CheckEventChannel{channel}).error, kWaitsForKernel);
  s.kernel.is_stalled = false;
  EXPECT_EQ(s.host.repeat(s.program->context).error, MADMUX_E_UNKNOWN_ID);
}

TEST(KernelThatStalls, ADestroyStillWaitsForItsPortAfterARestart) {
  KernelScene s(false);
  const madmux_id listener = s.listen();
  s.news();
  s.kernel.is_stalled = true;
  EXPECT_EQ(s.call(Destroy{listener}).error, kWaitsForKernel);
  s.host.restart();
  EXPECT_EQ(s.host.repeat(s.program->context).error, kWaitsForKernel);
  EXPECT_EQ(s.call(s.open(), Destroy{listener}).error, MADMUX_E_UNKNOWN_ID) << "nobody else waits";

  s.kernel.is_stalled = false;
  EXPECT_EQ(s.host.repeat(s.program->context).error, 0);
  EXPECT_EQ(s.news(), "destroy");
}

TEST(KernelThatStalls, RefusesRequestsForAUserWhoseIdsWaitToBeDestroyed) {
  KernelScene s(false, false, {.ids_per_context = 3});
  s.listen();
  decltype(s.kernel.queue) hanging;
  for (int count = 0; count < 3; ++count) {
    s.take_request();
    s.kernel.is_stalled = true;
    s.must(Destroy{s.id});
    hanging.insert(hanging.end(), s.kernel.queue.begin(), s.kernel.queue.end());
    s.kernel.queue.clear();
    s.kernel.is_stalled = false;
  }
  s.news();
  s.host.from_kernel(s.new_request());
  EXPECT_EQ(s.news(), "destroy");
  EXPECT_EQ(s.host.refusals("connection_limit"), 1U);
  s.kernel.queue = hanging;
  s.host.from_kernel(s.new_request());
  EXPECT_EQ(s.take_event().listener, s.listener);
}

}  // namespace
}  // namespace madmux::cm_test
