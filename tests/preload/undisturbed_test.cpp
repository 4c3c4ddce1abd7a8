// The preload does not disturb its program.

#include <sys/time.h>

#include "tests/preload/channel.hpp"

namespace madmux::test {
namespace {

auto entries_of(const char* directory) {
  return std::distance(std::filesystem::directory_iterator(directory), {});
}

TEST_F(Preload, ItStartsNoThreadAndTakesOneDescriptorForEachChannel) {
  Child child = program([] {
    const auto threads = entries_of("/proc/self/task");
    Connection(7000).close();
    const auto descriptors = entries_of("/proc/self/fd");
    std::vector<EventChannel> channels(100);
    require(entries_of("/proc/self/fd") == descriptors + 100, "descriptors");
    require(entries_of("/proc/self/task") == threads, "threads");
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, AChannelIsReadableOnlyWhileAnEventWaits) {
  Child child = program([this] {
    Connection connection(7000);
    EventChannel &server = connection.server, &client = connection.client, other;
    pause();
    require(server.can_bind(7001) && !server.is_readable(0) && !client.is_readable(0), "after a restart");

    const uint32_t refused = client.connect(7000, 1);
    require(
        server.attempt(RDMA_USER_CM_CMD_REJECT, rdma_ucm_reject{server.expect(kRequest), 0, 0, {}, {}}) == 0,
        "reject");
    require(client.is_readable() && !server.is_readable(0), "a reject has an event only at the peer");
    require(other.migrate(refused, client) == 0 && !client.is_readable(0), "it leaves with its ID");
    require(other.is_readable() && client.migrate(refused, other) == 0 && !other.is_readable(0), "and again");
    require(client.expect(kRejected) == refused && !client.is_readable(0), "and comes once");

    client.disconnect(connection.active);
    require(server.is_readable(), "a DREQ comes");
    server.destroy(connection.passive);
    require(!server.is_readable(0), "an event ends with its ID");
  });
  child.await_output("paused");
  daemon_.restart(SIGKILL);
  resume();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

// Leaves their events unread.
std::vector<uint32_t> resolve_many(EventChannel& channel, size_t count) {
  std::vector<uint32_t> ids(count);
  for (uint32_t& id : ids)
    channel.command(RDMA_USER_CM_CMD_RESOLVE_IP,
                    rdma_ucm_resolve_ip{{}, this_host(7000), id = channel.create(), 1000});
  return ids;
}

TEST_F(Preload, ThousandsOfUnreadEventsComeOnceAndInOrderAcrossAKill) {
  Child child = program([this] {
    EventChannel channel;
    const std::vector<uint32_t> ids = resolve_many(channel, 3000);
    for (size_t index = 0; index < ids.size(); index += 2) channel.destroy(ids[index]);
    for (size_t index = 1; index < ids.size(); index += 2) {
      if (index == 201) pause();
      require(channel.expect(kAddrResolved) == ids[index], "order");
    }
    require(channel.can_bind(7001) && !channel.is_readable(0), "no more");
  });
  child.await_output("paused");
  daemon_.restart(SIGKILL);
  resume();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, NoEventOfADestroyedIdComesLateAfterRestarts) {
  Child child = program([this] {
    EventChannel channel;
    const std::vector<uint32_t> ids = resolve_many(channel, 250);
    pause();
    for (const uint32_t id : ids) channel.destroy(id);
    require(channel.can_bind(7001) && !channel.is_readable(0), "nothing is left");
  });
  child.await_output("paused");
  for (int restarts = 0; restarts < 2; ++restarts) {
    daemon_.restart(SIGKILL);
    daemon_.figure("status", "clients");  // by which time it has sent the events again
  }
  resume();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, ResolvingDoesNotWaitForTheDaemon) {
  Child child = program([this] {
    EventChannel channel;
    pause();
    const std::vector<uint32_t> ids = resolve_many(channel, 20);
    fputs("went on\n", stderr);
    for (const uint32_t id : ids) require(channel.expect(kAddrResolved) == id, "order");
  });
  child.await_output("paused");
  daemon_.stop(SIGKILL);
  resume();
  child.await_output("went on");
  daemon_.start();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, AnIdIsResolvedBeforeItsEventIsRead) {
  Child child = program([] {
    EventChannel server, client;
    server.listen(7000);
    rdma_ucm_connect connect{};
    connect.id = resolve_many(client, 1).front();
    connect.conn_param.qp_num = connect.conn_param.valid = 1;
    require(client.is_readable(), "the event");
    client.command(RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{connect.id, 1000});
    client.expect(kAddrResolved);
    client.command(RDMA_USER_CM_CMD_CONNECT, connect);  // The late event has not undone the route.
    client.expect(kRouteResolved);
    server.expect(kRequest);
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

void restart_with_room_for_one(auto& daemon) {
  daemon.options().config = R"({"limits": {"connections_per_client": 1}})";
  daemon.dir().write("madmux.json", daemon.options().config);
  daemon.restart(SIGKILL);
}

TEST_F(Preload, RefusedResolvesThatAreDestroyedUnreadLeaveNoEvent) {
  Child child = program([this] {
    EventChannel channel;
    const uint32_t listener = channel.listen(7000);
    const std::vector<uint32_t> filling = resolve_many(channel, 400);  // the channel's socket
    channel.destroy(listener);
    pause();
    for (const uint32_t id : resolve_many(channel, 10)) channel.destroy(id);
    for (const uint32_t id : filling) require(channel.expect(kAddrResolved) == id, "order");
    require(!channel.can_bind(7001) && !channel.is_readable(0), "an event of a destroyed ID");
  });
  child.await_output("paused");
  restart_with_room_for_one(daemon_);
  resume();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, AResolveThatANewQuotaOvertakesFailsByItsEvent) {
  Child child = program([this] {
    EventChannel channel;
    const uint32_t listener = channel.listen(7000);
    pause();
    const uint32_t id = resolve_many(channel, 1).front();
    const rdma_ucm_event_resp event = channel.next_event();
    require(event.id == id && event.event == kAddrError && static_cast<int>(event.status) == -ENOBUFS,
            "the event");
    const rdma_ucm_resolve_ip again{{}, this_host(7000), id, 1000};
    require(!channel.can_bind(7001), "the quota");
    require(channel.attempt(RDMA_USER_CM_CMD_RESOLVE_IP, again) == ENOBUFS, "now the call fails");
    require(!channel.is_readable(0), "and has no event");
    channel.destroy(listener);
    channel.command(RDMA_USER_CM_CMD_RESOLVE_IP, again);
    require(channel.expect(kAddrResolved) == id, "once there is room");
  });
  child.await_output("paused");
  restart_with_room_for_one(daemon_);
  resume();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

// Until the daemon has seen the Destroy, it could send the end of that ID's time-wait.
TEST_F(Preload, ADestroyIsWaitedForOnlyOnceNoGoodEventIsLeft) {
  const std::string goes_on = daemon_.dir().path() + "/goes-on";
  Child child = program([&] {
    Connection connection(7000);
    EventChannel& client = connection.client;
    connection.close();
    const uint32_t other = resolve_many(client, 1).front();
    require(client.can_bind(7001), "a later call, by which the event has been sent");
    pause();
    client.destroy(connection.active);
    fputs("destroyed\n", stderr);
    require(client.expect(kAddrResolved) == other, "the good event");
    require(std::filesystem::exists(goes_on) && !client.is_readable(0), "it has waited for the daemon");
  });
  child.await_output("paused");
  daemon_.process().signal(SIGSTOP);
  waitpid(daemon_.process().pid(), nullptr, WUNTRACED);
  resume();
  child.await_output("destroyed");
  const std::string status = "/proc/" + std::to_string(child.pid()) + "/stat";
  EXPECT_TRUE(eventually([&] { return read_file(status).find(") R ") == std::string::npos; }));
  std::filesystem::create_directory(goes_on);
  daemon_.process().signal(SIGCONT);
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, CallsThatFailUnheardDoNotHoldUpALaterOne) {
  Child child = program([] {
    Connection connection(7000);
    EventChannel& client = connection.client;
    const uint32_t unanswered = client.connect(7000, 1);
    for (int call = 0; call < 900; ++call) client.disconnect(unanswered);
    connection.server.expect(kRequest);
    client.disconnect(connection.active);
    connection.server.expect(kDisconnected);
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

Connection* to_end = nullptr;
std::atomic<int> disconnects = 0;

void disconnect_often() {
  struct sigaction action {};
  action.sa_handler = [](int) {
    const int cause = errno;
    if (to_end->client.attempt(RDMA_USER_CM_CMD_DISCONNECT, rdma_ucm_disconnect{to_end->active}) != 0)
      _exit(3);
    ++disconnects;
    errno = cause;
  };
  sigaction(SIGALRM, &action, nullptr);
  const itimerval often{{0, 1000}, {0, 1000}};
  setitimer(ITIMER_REAL, &often, nullptr);
}

TEST_F(Preload, ASignalHandlerMayDisconnectInTheMiddleOfAnyCommand) {
  Child child = program([] {
    EventChannel& channel = (to_end = new Connection(7000))->client;
    disconnect_often();
    while (disconnects < 300) channel.destroy(channel.listen(0));
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, ACallThatWaitsForTheDaemonHoldsUpNoSignalAndNoOtherChannel) {
  Child child = program([this] {
    Connection connection(7000);
    pause();
    std::jthread binder([&] { require(connection.server.can_bind(7001), "bind"); });
    for (int round = 0; round < 1000; ++round) connection.client.destroy(connection.client.create());
    fputs("went on\n", stderr);
  });
  child.await_output("paused");
  daemon_.stop(SIGKILL);
  resume();
  child.await_output("went on");
  EXPECT_EQ(child.end(SIGTERM), 128 + SIGTERM) << child.err();
}

TEST_F(Preload, ShuttingDownWaitsForAnAbsentDaemonOnce) {
  Child child = program([this] {
    EventChannel channel;
    std::vector<uint32_t> ids(600);  // more calls than the socket holds
    for (uint32_t& id : ids) id = channel.listen(0);
    pause();
    for (const uint32_t id : ids) channel.destroy(id);
  });
  child.await_output("paused");
  daemon_.stop();
  resume();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

}  // namespace
}  // namespace madmux::test
