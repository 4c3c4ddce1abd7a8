// A restart, by SIGTERM or by kill -9, loses nothing.

#include <filesystem>
#include <random>
#include <thread>

#include "src/state/format.hpp"
#include "tests/daemon/common.hpp"

namespace madmux::test {
namespace {

namespace fs = std::filesystem;

class Restart : public testing::Test {
 protected:
  std::string state() const { return read_file(state_path); }
  void write_state(const std::string& bytes) const { std::ofstream(state_path) << bytes; }

  // The exit status of another process that registers the GID is the daemon's reply.
  FrameError register_elsewhere(const Gid& address) const {
    Child other([&] { return 10 + static_cast<int>(daemon.guest().register_gid(address)); });
    return static_cast<FrameError>(other.wait() - 10);
  }

  // A guest in a process of its own, which accepts one connection and then does nothing.
  std::unique_ptr<Child> connect_to_process(Connection& connection) {
    auto process = std::make_unique<Child>([&]() -> int {
      GuestLink guest = daemon.guest(connection.guest.gid);
      std::puts("listening");
      expect(guest, connection.guest, Kind::Req);
      send(guest, connection.guest, Kind::Rep);
      expect(guest, connection.guest, Kind::Rtu);
      std::puts("established");
      for (;;) ::pause();
    });
    process->await_output("listening");
    send(wire, connection.peer, Kind::Req);
    expect(wire, connection.peer, Kind::Rep);
    send(wire, connection.peer, Kind::Rtu);
    process->await_output("established");
    return process;
  }

  TestDaemon daemon{{.wire = true, .flags = {"--return-timeout", "600"}}};
  WireLink& wire = daemon.wire();
  const std::string state_path = daemon.runtime_file("state");
};

class RestartBy : public Restart, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Signal, RestartBy, testing::Values(SIGTERM, SIGKILL),
                         [](const auto& signal) { return signal.param == SIGTERM ? "Term" : "Kill"; });

TEST_P(RestartBy, GivesBackGidsConnectionsAndTranslatedIds) {
  GuestLink alice = daemon.guest(kAlice), bob = daemon.guest(kBob);
  Connection first(kAlice, 7, 9), same_id(kBob, 7, 10), same_peer_id(kAlice, 8, 9, kOtherPeer);
  End local_active{.gid = kAlice, .id = 20, .peer_gid = kBob}, local_passive{.gid = kBob, .id = 20};
  establish(alice, first.guest, wire, first.peer);
  establish(bob, same_id.guest, wire, same_id.peer);
  establish(wire, same_peer_id.peer, alice, same_peer_id.guest);
  establish(alice, local_active, bob, local_passive);
  ASSERT_NE(same_id.peer.peer_id, 7U);
  ASSERT_NE(same_peer_id.guest.peer_id, 9U);

  daemon.restart(GetParam());
  daemon.restart(GetParam());  // while the guests are still away
  expect_nothing_waiting(wire);
  alice = daemon.guest();
  bob = daemon.guest();
  // Each receives before it has sent a byte.
  disconnect(wire, same_id.peer, bob, same_id.guest);
  disconnect(wire, same_peer_id.peer, alice, same_peer_id.guest);
  disconnect(alice, first.guest, wire, first.peer);
  disconnect(bob, local_passive, alice, local_active);
}

TEST_P(RestartBy, GivesNoOtherPeerTheLateAnswerToAWithdrawnRequest) {
  GuestLink alice = daemon.guest(kAlice);
  Connection withdrawn(kAlice, 7, 9), later(kAlice, 8, 9, kOtherPeer);
  send(wire, withdrawn.peer, Kind::Req);
  expect(alice, withdrawn.guest, Kind::Req);
  send(wire, withdrawn.peer.make_timeout_rej());
  expect(alice, withdrawn.guest, Kind::Rej);
  daemon.restart(GetParam());
  alice = daemon.guest();
  send(wire, later.peer, Kind::Req);
  expect(alice, later.guest, Kind::Req);
  EXPECT_NE(later.guest.peer_id, withdrawn.guest.peer_id);
  send(alice, later.guest, Kind::Rep);
  expect(wire, later.peer, Kind::Rep);
}

TEST_P(RestartBy, LetsAListenerAcceptAndHandshakesGoOn) {
  GuestLink alice = daemon.guest(kAlice);
  Connection asking(kAlice, 1, 11), asked(kAlice, 2, 12), closing(kAlice, 3, 13), fresh(kAlice, 4, 14);
  establish(alice, closing.guest, wire, closing.peer);
  pass(Kind::Dreq, alice, closing.guest, wire, closing.peer);
  pass(Kind::Req, alice, asking.guest, wire, asking.peer);
  pass(Kind::Req, wire, asked.peer, alice, asked.guest);

  daemon.restart(GetParam());
  send(wire, fresh.peer, Kind::Req);  // not refused, so that the peer retries
  send(wire, asking.peer, Kind::Rep);
  expect_nothing_waiting(wire);
  alice = daemon.guest();
  expect(alice, asking.guest, Kind::Rep);
  establish(wire, fresh.peer, alice, fresh.guest);
  pass(Kind::Rtu, alice, asking.guest, wire, asking.peer);
  pass(Kind::Rep, alice, asked.guest, wire, asked.peer);
  pass(Kind::Drep, wire, closing.peer, alice, closing.guest);
}

TEST_P(RestartBy, KeepsAGidFromOtherProcessesMeanwhile) {
  GuestLink alice = daemon.guest(kAlice);
  ASSERT_EQ(alice.register_gid(kBob), FrameError::Ok);
  ASSERT_EQ(alice.unregister_gid(kBob), FrameError::Ok);
  daemon.restart(GetParam());
  EXPECT_EQ(register_elsewhere(kAlice), FrameError::Access);
  EXPECT_EQ(register_elsewhere(kBob), FrameError::Ok);
  alice = daemon.guest();
  expect_nothing_waiting(alice, kAlice);
}

TEST_P(RestartBy, TellsThePeersOfAGuestThatDiedWhileItWasDown) {
  Connection connection(kAlice, 1, 2);
  auto guest = connect_to_process(connection);
  daemon.stop(GetParam());
  guest->end(SIGKILL);
  daemon.start();
  expect(wire, connection.peer, Kind::Dreq);
  EXPECT_EQ(register_elsewhere(kAlice), FrameError::Ok);

  daemon.restart(GetParam());
  expect(wire, connection.peer, Kind::Dreq);  // it was not answered yet
}

TEST_F(Restart, TellsThePeersOfAGuestThatDiesBeforeItReturns) {
  Connection connection(kAlice, 1, 2);
  auto guest = connect_to_process(connection);
  daemon.restart();
  expect_nothing_waiting(wire);
  guest->end(SIGKILL);
  expect(wire, connection.peer, Kind::Dreq);
}

TEST_F(Restart, GivesTheGidOfADeadAbsenteeToItsSuccessorAtOnce) {
  Connection connection(kAlice, 1, 2);
  auto guest = connect_to_process(connection);
  daemon.restart();
  expect_nothing_waiting(wire);
  guest->end(SIGKILL);
  EXPECT_EQ(register_elsewhere(kAlice), FrameError::Ok);
  expect(wire, connection.peer, Kind::Dreq);
}

TEST_F(Restart, GivesUpOnAGuestThatDoesNotReturnInTime) {
  Connection connection(kAlice, 1, 2);
  GuestLink alice = daemon.guest(kAlice);
  establish(alice, connection.guest, wire, connection.peer);
  daemon.options().flags = {"--return-timeout", "1"};
  const auto stopped = sim::Clock::now();
  daemon.restart();
  expect(wire, connection.peer, Kind::Dreq);
  EXPECT_GE(sim::Clock::now() - stopped, std::chrono::seconds(1));
  daemon.await_log("did not come back within 1 s");
  EXPECT_EQ(daemon.guest().send(connection.guest.make(Kind::Dreq)), FrameError::Access);
  EXPECT_EQ(register_elsewhere(kAlice), FrameError::Ok);
}

TEST_F(Restart, SaysWhyItCannotRecogniseAGuestFromAnotherPidNamespace) {
  if (run({"unshare", "-Urpf", "true"}).status != 0) GTEST_SKIP() << "user namespaces are not allowed here";
  daemon.options().wrapper = {"unshare", "-Urpf", "--kill-child"};
  daemon.restart();
  Connection connection(kAlice, 1, 2);
  GuestLink alice = daemon.guest(kAlice);
  establish(alice, connection.guest, wire, connection.peer);
  daemon.options().wrapper = {};
  daemon.restart(SIGKILL);
  EXPECT_HAS(daemon.log(), "pid namespace");
  expect(wire, connection.peer, Kind::Dreq);
}

TEST_F(Restart, SurvivesAKillAtAnyInstant) {
  constexpr uint32_t kRounds = 12;
  GuestLink alice = daemon.guest(kAlice), bob = daemon.guest(kBob);
  std::vector<std::pair<End, End>> kept;
  std::minstd_rand random(1);
  for (uint32_t round = 1; round <= kRounds; ++round) {
    auto& [active, passive] =
        kept.emplace_back(End{.gid = kAlice, .id = round, .peer_gid = kBob}, End{.gid = kBob, .id = round});
    establish(alice, active, bob, passive);
    Child churn([&]() -> int {
      for (uint32_t id = 1;; ++id) {
        const Gid address = gid(fmt::format("2001:db8::{:x}:{:x}", round, id & 0xffff));
        GuestLink guest = daemon.guest(address);
        End one{.gid = address, .id = id, .peer_gid = address}, other{.gid = address, .id = ~id};
        establish(guest, one, guest, other);
        if (id % 2 == 0) disconnect(guest, one, guest, other);
        if (id == 2) std::puts("busy");
      }
    });
    churn.await_output("busy");
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
    daemon.stop(SIGKILL);
    churn.end(SIGKILL);
    daemon.start();
    ASSERT_FALSE(fs::exists(state_path + ".aside-1")) << daemon.log();
    alice = daemon.guest();
    bob = daemon.guest();
  }
  for (auto& [active, passive] : kept) disconnect(alice, active, bob, passive);
  EXPECT_TRUE(eventually([&] { return daemon.figure("status", "connections") == 0; }));
  EXPECT_EQ(daemon.figure("status", "guests"), 2U);
}

TEST_F(Restart, TheStateFileStaysSmall) {
  GuestLink alice = daemon.guest(kAlice);
  Connection connection(kAlice, 1, 2);
  establish(alice, connection.guest, wire, connection.peer);
  std::vector<QemuFrameBytes> frames;
  for (int i = 0; i < 128; ++i) {
    const End end{.gid = kAlice, .id = 5, .peer_gid = kPeer};
    frames.insert(frames.end(), {frame_of(end.make(Kind::Req)), frame_of(end.make_timeout_rej())});
  }
  const auto batch = joined(frames);
  uintmax_t size = 0;
  for (int shrinks = 0; shrinks < 2;) {
    alice.write(batch);
    for (size_t i = 0; i < frames.size(); ++i) {
      ASSERT_EQ(alice.await_reply(), FrameError::Ok);
      ASSERT_TRUE(wire.receive(sim::kTimeout));
    }
    const uintmax_t before = std::exchange(size, fs::file_size(state_path));
    shrinks += size < before ? 1 : 0;
    ASSERT_LT(size, 2U << 20);
  }
  daemon.restart(SIGKILL);
  daemon.await_log("and 1 connection");
  alice = daemon.guest();
  disconnect(wire, connection.peer, alice, connection.guest);
}

TEST_F(Restart, ToleratesATornTail) {
  GuestLink alice = daemon.guest(kAlice);
  Connection connection(kAlice, 1, 2);
  establish(alice, connection.guest, wire, connection.peer);
  ASSERT_EQ(alice.register_gid(kBob), FrameError::Ok);
  daemon.stop();
  const std::string whole = state();
  const std::string cut = whole.substr(0, whole.size() - 12);
  for (const std::string& torn : {cut, cut + std::string(70'000, '\0')}) {
    write_state(torn);
    daemon.start();
    EXPECT_HAS(daemon.log(), "unfinished record");
    alice = daemon.guest();
    disconnect(wire, connection.peer, alice, connection.guest);
    EXPECT_EQ(alice.unregister_gid(kBob), FrameError::NotFound);
    daemon.stop();
  }
  EXPECT_FALSE(fs::exists(state_path + ".aside-1"));
}

TEST_F(Restart, SetsADamagedOrNewerFileAsideAndBelievesNoneOfIt) {
  GuestLink alice = daemon.guest(kAlice);
  Connection connection(kAlice, 1, 2);
  establish(alice, connection.guest, wire, connection.peer);
  daemon.stop();
  std::string flipped = state(), newer = state();
  flipped[flipped.size() * 2 / 3] ^= 1;
  ++newer[offsetof(StateHeader, version)];
  const std::vector<std::pair<std::string, std::string>> cases{{flipped, "damaged at byte"},
                                                               {newer, "a newer madmux wrote it"},
                                                               {std::string(100, 'x'), "damaged"},
                                                               {"", "damaged"}};

  const auto aside = [&](size_t index) { return fmt::format("{}.aside-{}", state_path, index + 1); };
  for (size_t i = 0; i < cases.size(); ++i) {
    write_state(cases[i].first);
    daemon.start();
    EXPECT_HAS(daemon.log(), cases[i].second);
    EXPECT_HAS(daemon.log(), aside(i));
    EXPECT_EQ(register_elsewhere(kAlice), FrameError::Ok);
    expect_nothing_waiting(wire);
    daemon.stop();
  }
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_TRUE(fs::exists(aside(i)));
    EXPECT_TRUE(read_file(aside(i)) == cases[i].first) << aside(i) << " was changed";
  }
}

TEST_F(Restart, AFailedStartLeavesTheStateAlone) {
  GuestLink alice = daemon.guest(kAlice);
  daemon.stop();
  const std::string saved = state();
  daemon.dir().write("mux-sim0-1", "in the way");
  EXPECT_EQ(run(daemon.command()).status, 1);
  EXPECT_TRUE(state() == saved);
}

}  // namespace
}  // namespace madmux::test
