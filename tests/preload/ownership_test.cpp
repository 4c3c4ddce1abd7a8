// Whoever holds an event channel owns its IDs, and nobody else.

#include "tests/preload/channel.hpp"

namespace madmux::test {
namespace {

// In a program: a child that keeps what it inherits until the program has ended or closes this.
UniqueFd fork_a_holder() {
  std::array<int, 2> ends{};
  require(pipe(ends.data()) == 0, "pipe");
  if (fork() == 0) {
    close(ends[1]);
    _exit(static_cast<int>(read(ends[0], ends.data(), 1)));
  }
  close(ends[0]);
  return UniqueFd(ends[1]);
}

TEST_F(Preload, AChildKeepsOnlyTheChannelsThatItHasInherited) {
  Child child = program([] {
    EventChannel observer;
    std::array<int, 2> go{};
    require(pipe(go.data()) == 0, "pipe");
    in_a_fork([&] {
      EventChannel inherited;
      inherited.listen(7000);
      if (fork() == 0) _exit((close(go[1]), static_cast<int>(read(go[0], go.data(), 1))));
      EventChannel later;
      later.listen(7001);
      _exit(0);
    });
    require(eventually([&] { return observer.can_bind(7001); }), "the later channel has ended");
    require(!observer.can_bind(7000), "the inherited one has not");
    close(go[1]);
    require(eventually([&] { return observer.can_bind(7000); }), "it ends with its last holder");
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
  EXPECT_TRUE(eventually([this] { return daemon_.figure("status", "clients") == 0; }));
}

// The daemon ends a few hundred IDs in each turn of its loop, the oldest first.
TEST_F(Preload, TheLastPortOfALargeChannelIsFreeWhenItsCloseReturns) {
  Child child = program([] {
    EventChannel large, heir;
    for (uint16_t port = 10'000; port < 20'000; ++port) large.listen(port);
    large.listen(7000);
    large.close();
    require(heir.can_bind(7000), "its port is free");
  });
  EXPECT_EQ(child.wait(std::chrono::minutes(2)), 0)
      << child.err();  // 10,000 calls, perhaps under a sanitizer
}

TEST_F(Preload, AChannelThatOnlyAChildHoldsOutlivesARestart) {
  Child child = program([this] {
    EventChannel server, other;
    server.listen(7000);
    UniqueFd holder = fork_a_holder();
    server.close();
    pause();
    require(!other.can_bind(7000), "the child holds it");
    holder.reset();
    require(eventually([&] { return other.can_bind(7000); }), "it ends with the child");
  });
  child.await_output("paused");
  daemon_.restart(SIGKILL);
  resume();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

// The daemon is killed before it has heard that the request was read.
TEST_F(Preload, AChildMigratesARequestAcrossAKill) {
  Child child = program([this] {
    EventChannel server, client;
    server.listen(7000);
    client.connect(7000, 1);
    require(server.is_readable(), "a request comes");
    pause();
    const uint32_t request = server.expect(kRequest);
    in_a_fork([&] {
      fputs("forked\n", stderr);
      EventChannel own;
      require(own.migrate(request, server) == 0, "migrate");
      own.accept(request, 2);
    });
    client.expect(kResponse);
    require(!server.is_readable(0), "the request does not come again");
  });
  child.await_output("paused");
  daemon_.stop(SIGKILL);
  resume();
  child.await_output("forked");
  daemon_.start();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, AParentDoesNotReadTheEventOfAnIdThatItsChildHasMigrated) {
  Child child = program([] {
    EventChannel server, client;
    const uint32_t listener = server.listen(7000);
    server.listen(7001);
    client.connect(7000, 1);
    require(server.is_readable(), "a request comes");
    in_a_fork([&] {
      EventChannel own;
      require(own.migrate(listener, server) == 0, "migrate");
      own.accept(own.expect(kRequest), 2);
      require(client.is_readable(), "the child's answer comes");
    });
    EventChannel later;
    later.connect(7001, 3);
    server.accept(server.expect(kRequest), 4);
    later.expect(kResponse);
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, AnEventMigratesWhileAnotherThreadCalls) {
  Child child = program([this] {
    Connection moving(7000), other(7001);
    EventChannel to;
    moving.client.disconnect(moving.active);
    require(moving.server.is_readable(), "a DREQ comes");
    pause();
    std::atomic<pid_t> task = 0;
    std::jthread migrator([&] {
      task = gettid();
      require(to.migrate(moving.passive, moving.server) == 0, "migrate");
    });
    require(eventually([&] { return is_asleep(task); }), "it waits for the daemon");
    other.client.disconnect(other.active);
    fputs("called\n", stderr);
    migrator.join();
    to.expect(kDisconnected);
  });
  child.await_output("paused");
  daemon_.stop(SIGKILL);
  resume();
  child.await_output("called");
  daemon_.start();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, AChildThatHasGivenUpRootGetsInWithItsOwnRights) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can change its user";
  Child child = program([] {
    require(EventChannel().can_bind(445), "root may");
    in_a_fork([] {
      require(setuid(61003) == 0, "setuid");
      EventChannel own;
      require(own.can_bind(7000), "the socket's mode does not shut it out");
      require(!own.can_bind(445) && errno == EACCES, "a low port");
    });
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, ACallThatHasReturnedOutlivesItsProcessAndTheDaemon) {
  Child server = program([] {
    EventChannel channel;
    channel.listen(7000);
    fputs("listening\n", stderr);
    channel.accept(channel.expect(kRequest), 2);
    channel.expect(kEstablished);  // the client's death alone would give a reject
  });
  server.await_output("listening");
  Child client = program([this] {
    EventChannel channel;
    channel.connect(7000, 1);
    const uint32_t id = channel.expect(kResponse);
    pause();
    channel.accept(id);
    raise(SIGKILL);
  });
  client.await_output("paused");
  daemon_.stop(SIGKILL);
  resume();
  EXPECT_EQ(client.wait(), 128 + SIGKILL);
  daemon_.start();
  EXPECT_EQ(server.wait(), 0) << server.err();
}

}  // namespace
}  // namespace madmux::test
