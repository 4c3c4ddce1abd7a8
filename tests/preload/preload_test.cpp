// madmux-run, and what its preload does for one process.

#include "tests/preload/channel.hpp"

#if defined(__SANITIZE_THREAD__)
// AClosedChannelLastsWhileAThreadWaitsOnIt closes a descriptor on purpose while a thread is in recv() on it.
extern "C" const char* __tsan_default_suppressions() { return "race_top:interceptor_recv$\n"; }
#endif

namespace madmux::test {
namespace {

TEST_F(Preload, ThreadsConnectAtOnce) {
  Child child = program([] {
    std::vector<std::jthread> threads(4);
    for (uint16_t first = 7000; std::jthread & thread : threads) {
      thread = std::jthread([first] {
        for (uint16_t port = first; port < first + 20; ++port) Connection(port).close();
      });
      first += 20;
    }
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, ConnectionOutlivesTheDaemon) {
  Child child = program([this] {
    Connection connection(7000);
    pause();
    connection.close();
  });
  child.await_output("paused");
  daemon_.restart(SIGKILL);
  resume();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, DaemonThatLostItsStateIsARemovedDevice) {
  Child child = program([] {
    EventChannel channel;
    const uint32_t id = channel.listen(7000);
    fputs("listening\n", stderr);
    channel.expect(kDeviceRemoval);
    require(channel.attempt(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{id, 0}) == ENXIO, "a removed ID");
    channel.destroy(id);
    Connection(7000).close();
  });
  child.await_output("listening");
  daemon_.stop();
  ASSERT_TRUE(std::filesystem::remove(daemon_.runtime_file("state")));
  daemon_.start();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, AFullBacklogLetsThePeerRetry) {
  Child child = program([this] {
    EventChannel server, client;
    server.listen(7000, 1);
    client.connect(7000, 1);
    client.connect(7000, 2);
    pause();
    for (const uint32_t qp_num : {3, 4}) {
      server.accept(server.expect(kRequest), qp_num);
      client.expect(kResponse);
    }
  });
  ASSERT_TRUE(eventually([this] { return daemon_.figure("stats", "backlog_full") == 1; }));
  resume();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

// rping closes its channel under its event thread, and exits with an error if that thread wakes.
TEST_F(Preload, AClosedChannelLastsWhileAThreadWaitsOnIt) {
  Child child = program([] {
    EventChannel server;
    server.listen(7000);
    Reader reader(server);
    const int number = server.fd();
    server.close();
    EventChannel client;
    require(client.fd() == number, "the number is free at once");
    require(!client.can_bind(7000), "the listener stays");
    client.connect(7000, 1);
    require(reader.result() == kRequest, "the reader gets the event");
    require(client.can_bind(7000), "the listener ends with the call");
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, CancellingTheLastReaderEndsAClosedChannel) {
#if defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "ThreadSanitizer sees no lock that a thread takes after it was cancelled in recv()";
#endif
  Child child = program([] {
    EventChannel server, other;
    server.listen(7000);
    Reader first(server), second(server);
    server.close();
    first.cancel();
    require(!first.result() && !other.can_bind(7000), "one reader is left");
    second.cancel();
    require(!second.result() && other.can_bind(7000), "none is left");
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, ARequestIsImportedOnceAndThenAcceptedAsAnyOther) {
  Child child = program([this] {
    EventChannel server, client, worker;
    server.listen(7000);
    client.connect(7000, 1);
    const UniqueFd handoff = server.give(server.expect(kRequest));
    pause();
    require(worker.take(handoff.get()) == 0, "import");
    require(server.take(handoff.get()) == ESTALE, "a second import");
    require(server.take(STDERR_FILENO) == EINVAL && server.take(999) == EBADF, "other descriptors");
    worker.accept(worker.expect(kRequest), 2);
    client.accept(client.expect(kResponse));
    const uint32_t connection = worker.expect(kEstablished);
    madmux_rdma_transfer value{};
    require(worker.transfer(connection, MADMUX_RDMA_EXPORT, value) == EINVAL, "its QP cannot follow it");
  });
  child.await_output("paused");
  daemon_.restart(SIGKILL);
  resume();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, AListenerTakesItsUnreadRequestsAlong) {
  Child child = program([] {
    EventChannel server, client, worker;
    const uint32_t listener = server.listen(7000);
    client.connect(7000, 1);
    pollfd unread{server.fd(), POLLIN, 0};
    require(poll(&unread, 1, 120'000) == 1, "a request comes");
    require(worker.take(server.give(listener).get()) == 0, "import");
    require(poll(&unread, 1, 0) == 0, "it has left");
    worker.accept(worker.expect(kRequest), 2);
    client.expect(kResponse);
    client.connect(7000, 3);
    worker.expect(kRequest);
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, AReceiverThatEndsCausesAReject) {
  Child child = program([] {
    EventChannel server, client;
    server.listen(7000);
    for (const uint32_t imports : {0, 1}) {
      client.connect(7000, 1 + imports);
      UniqueFd handoff = server.give(server.expect(kRequest));
      in_a_fork([&] { require(!imports || EventChannel().take(handoff.get()) == 0, "import"); });
      handoff.reset();
      client.expect(kRejected);
    }
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, EveryPortSpaceOfLinuxIsServedAndNoOther) {
  Child child = program([] {
    EventChannel channel;
    uint32_t id = 0;
    const auto create = [&](uint16_t space) {
      return channel.attempt(RDMA_USER_CM_CMD_CREATE_ID, rdma_ucm_create_id{1, at(&id), space, 0, {}},
                             sizeof id);
    };
    require(create(RDMA_PS_IPOIB) == 0, "IPoIB");
    require(create(RDMA_PS_IPOIB + 1) == EINVAL, "another");
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, WithNoDaemonThereIsNoDevice) {
  daemon_.stop();
  Child child = program([] { require(open(kDevice, O_RDWR) == -1 && errno == ENODEV, "open"); });
  EXPECT_EQ(child.wait(), 0) << child.err();

  const Outcome outcome = launch({"echo", "ran"});
  EXPECT_EQ(outcome.status, 125);
  EXPECT_EQ(outcome.out, "");
  EXPECT_NE(outcome.err.find("cannot reach madmuxd in " + daemon_.runtime_dir()), std::string::npos);
}

TEST_F(Preload, LauncherNamesItsOwnFailures) {
  EXPECT_EQ(launch({}).status, 125);
  EXPECT_EQ(launch({"--no-such-option", "true"}).status, 125);
  EXPECT_EQ(launch({"--device", "other0", "true"}).status, 125);
  EXPECT_EQ(launch({"/"}).status, 126);
  EXPECT_EQ(launch({"no-such-program"}).status, 127);
}

TEST_F(Preload, LauncherPassesArgumentsAndStatusOn) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitized preload cannot be loaded into the system's shell";
#endif
  const Outcome outcome =
      launch({"sh", "-c", R"(exec 3<>/dev/infiniband/rdma_cm && echo "$0"; exit 7)", "-h"});
  EXPECT_EQ(outcome.status, 7);
  EXPECT_EQ(outcome.out, "-h\n") << outcome.err;
}

}  // namespace
}  // namespace madmux::test
