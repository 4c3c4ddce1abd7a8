// Whoever holds the descriptor owns the IDs, and nobody else, across restarts of the daemon too.

#include <sys/resource.h>

#include "src/base/process.hpp"
#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

class Ownership : public OnTheWire {
 protected:
  // Its standard output is the file of its socket.
  ProcessId keeper() const {
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
      std::error_code gone;
      if (std::filesystem::read_symlink(entry.path() / "fd/1", gone) == daemon.runtime_file("keep"))
        return identify_process(std::stoi(entry.path().filename()));
    }
    return {};
  }

  void kill_keeper() const {
    const ProcessId doomed = keeper();
    ASSERT_TRUE(doomed.is_known());
    ::kill(doomed.pid, SIGKILL);
    ASSERT_TRUE(eventually([&] { return !is_running(doomed); }));
  }
};

TEST_F(Ownership, AContextThatIsClosedWhileTheDaemonIsAwayEnds) {
  End peer = caller(7);
  program.listen();
  accept_from(peer);
  daemon.stop(SIGKILL);
  program.close();
  daemon.start();
  expect(wire, peer, Kind::Dreq);
  Program(daemon).listen();
}

// The daemon ends a few hundred IDs in each turn of its loop, the oldest first.
TEST_F(Ownership, TheLastPortOfALargeContextIsFreeWhenItsCloseReturns) {
  Program heir(daemon);
  for (int i = 0; i < 20'000; ++i) program.create();
  program.listen();
  program.close();
  EXPECT_NO_THROW(heir.listen());
}

TEST_F(Ownership, AHandOffLastsExactlyAsLongAsItsDescriptor) {
  End held = callee(7), closed = callee(8);
  const madmux_id id = connect_to(held);
  const UniqueFd handoff = program.give(id);
  UniqueFd other = program.give(connect_to(closed));
  daemon.stop(SIGKILL);
  other.reset();
  daemon.start();
  expect(wire, closed, Kind::Dreq);
  EXPECT_EQ(daemon.figure("status", "clients"), 2U);
  pollfd watched{handoff.get(), 0, 0};
  EXPECT_EQ(::poll(&watched, 1, 0), 0) << "systemd would drop a descriptor that has hung up";
  EXPECT_EQ(program.take(handoff), id);
}

TEST_F(Ownership, AnExportThatWaitsInTheSocketOutlivesTheDaemonAndItsGiver) {
  auto giver = std::make_unique<Program>(daemon, 0, MADMUX_NONBLOCK);
  const auto result = [&] {
    const madmux_event event = giver->expect(MADMUX_EVENT_RESULT);
    must(madmux_result_of(&event).error);
    return madmux_result_of(&event);
  };
  result();
  const madmux_id id = giver->create();
  daemon.stop(SIGKILL);
  int unused = -1;
  ASSERT_EQ(madmux_export(*giver, id, &unused), MADMUX_PENDING);
  daemon.start();
  const UniqueFd handoff(result().fd);
  daemon.stop(SIGKILL);
  giver.reset();
  daemon.start();
  EXPECT_EQ(program.take(handoff), id);
}

TEST_F(Ownership, AnExportWithoutDescriptorsLeavesTheIdWhereItIs) {
  Child child([&] {
    Program own(daemon);
    const madmux_id listener = own.listen();
    const rlimit few{64, 64};
    must(::setrlimit(RLIMIT_NOFILE, &few));
    std::vector<UniqueFd> all;
    while (all.emplace_back(::dup(STDERR_FILENO))) continue;
    all.erase(all.begin());
    int fd = -1;
    if (madmux_export(own, listener, &fd) != MADMUX_E_SYSTEM || errno != EMFILE) return 2;
    return own.query(listener).state == MADMUX_STATE_LISTENING ? 0 : 3;
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Ownership, LocalRequestsThatWaitAtAKillStayOffTheFabric) {
  constexpr int kCount = 1000;  // a program has 256 under way
  Program server(daemon);
  server.listen(kHost, nullptr, kCount);
  std::vector<madmux_id> ids(kCount);
  for (madmux_id& id : ids) id = program.resolve(kHost);
  for (const madmux_id id : ids) program.connect(id);
  daemon.restart(SIGKILL);
  for (int count = 0; count < kCount; ++count) server.accept(server.expect(MADMUX_EVENT_REQUEST).id);
  for (int count = 0; count < kCount; ++count) program.expect(MADMUX_EVENT_RESPONSE);
  expect_nothing_waiting(wire);
}

TEST_F(Ownership, AKeeperThatIsKilledIsReplaced) {
  const madmux_id listener = program.listen();
  kill_keeper();
  ASSERT_TRUE(eventually([&] { return keeper().is_known(); }));
  daemon.restart(SIGKILL);
  EXPECT_EQ(program.query(listener).state, MADMUX_STATE_LISTENING);
}

TEST_F(Ownership, WithItsSocketLostAProgramKeepsItsConnectionsAndCanListenAgain) {
  End peer = caller(7);
  const madmux_id listener = program.listen();
  accept_from(peer);
  daemon.stop(SIGKILL);
  kill_keeper();
  EXPECT_EQ(madmux_listen(program, listener, 0), MADMUX_E_LOST);
  daemon.start();
  Program again(daemon);
  again.listen();
  EXPECT_EQ(daemon.figure("status", "connections"), 1U);
  expect_nothing_waiting(wire);
}

TEST_F(Ownership, TheKeeperGoesWithADaemonThatHasNoProgramsOrNoDirectory) {
  const ProcessId first = keeper();
  ASSERT_TRUE(first.is_known());
  program.close();
  daemon.restart();
  EXPECT_TRUE(eventually([&] { return !is_running(first); }));

  const Program another(daemon);
  const ProcessId second = keeper();
  daemon.stop();
  ASSERT_TRUE(is_running(second));
  std::filesystem::remove_all(daemon.runtime_dir());
  EXPECT_TRUE(eventually([&] { return !is_running(second); }));
}

}  // namespace
}  // namespace madmux::test
