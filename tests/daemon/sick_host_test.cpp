// The daemon on a host that is short of room, descriptors, memory or processor time, or that tidies up after
// it.

#include <sys/resource.h>
#include <sys/socket.h>

#include <filesystem>
#include <thread>

#include "src/base/unix_socket.hpp"
#include "tests/daemon/common.hpp"

namespace madmux::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

class SickHost : public testing::Test {
 protected:
  // Half-open connections, which take the same room. Returns how many the daemon accepted.
  uint32_t fill(GuestLink& guest, uint32_t count) {
    uint32_t accepted = 0;
    for (uint32_t done = 0; done < count && accepted == done; done += kBatch) {
      const Envelope request = lasting_req(Connection(kAlice, 1, 1).guest);
      const uint32_t more = send_reqs(guest, request, std::exchange(next_id_, next_id_ + kBatch), kBatch);
      for (uint32_t i = 0; i < more; ++i) expect(wire, Kind::Req);
      accepted += more;
    }
    return accepted;
  }
  void set_limit(__rlimit_resource resource, rlim_t value) {
    rlimit limit{};
    ASSERT_EQ(::prlimit(daemon.process().pid(), resource, nullptr, &limit), 0);
    limit.rlim_cur = std::min(value, limit.rlim_max);
    ASSERT_EQ(::prlimit(daemon.process().pid(), resource, &limit, nullptr), 0);
  }
  uint64_t connections_after_kill() {
    daemon.restart(SIGKILL);
    return daemon.figure("status", "connections");
  }

  static constexpr uint32_t kBatch = 200, kFirstId = 1000;
  TestDaemon daemon{{.wire = true, .flags = {"--return-timeout", "600"}}};
  WireLink& wire = daemon.wire();
  GuestLink alice = daemon.guest(kAlice);
  const std::string state_path = daemon.runtime_file("state");

 private:
  uint32_t next_id_ = kFirstId;
};

TEST_F(SickHost, AStartWithoutRoomServesAndKeepsTheState) {
  fill(alice, 2000);
  daemon.options().wrapper = {"prlimit", "--fsize=100000"};
  daemon.restart();
  EXPECT_HAS(daemon.log(), "cannot save state");
  alice = daemon.guest();
  expect_nothing_waiting(wire);
  EXPECT_EQ(connections_after_kill(), 2000U);
}

TEST_F(SickHost, AFileThatFellBehindIsNotBelieved) {
  set_limit(RLIMIT_FSIZE, 200'000);
  EXPECT_EQ(fill(alice, 2000), 2000U);
  daemon.await_log("cannot save state");
  daemon.stop();
  EXPECT_HAS(daemon.log(), "2000 connections are not saved");
  daemon.start();
  EXPECT_HAS(daemon.log(), "the last run could not keep it up to date");
  EXPECT_EQ(daemon.figure("status", "guests"), 0U);
}

TEST_F(SickHost, SavingResumesOnceThereIsRoom) {
  set_limit(RLIMIT_FSIZE, 200'000);
  fill(alice, 2000);
  daemon.await_log("cannot save state");
  EXPECT_EQ(daemon.figure("status", "state_saved"), 0U);
  set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
  // The log may say so already, from a rewrite that made room for a while.
  EXPECT_TRUE(eventually([&] { return daemon.figure("status", "state_saved") == 1; }));
  daemon.await_log("being saved again");
  EXPECT_EQ(connections_after_kill(), 2000U);
}

TEST_F(SickHost, SavingResumesOnceThereAreDescriptors) {
  set_limit(RLIMIT_NOFILE, 3);
  fs::resize_file(state_path, 0);
  fill(alice, 200);
  daemon.await_log("cannot save state");
  set_limit(RLIMIT_NOFILE, RLIM_INFINITY);
  daemon.await_log("being saved again");
  EXPECT_EQ(connections_after_kill(), 200U);
}

TEST_F(SickHost, AStopSavesWhatWasJustDeleted) {
  fill(alice, 200);
  fs::remove(state_path);
  daemon.restart();
  EXPECT_EQ(daemon.figure("status", "connections"), 200U);
}

TEST_F(SickHost, ADeletedRuntimeDirectoryIsMadeAgain) {
  fill(alice, 200);
  EXPECT_TRUE(eventually([&] {
    std::error_code refilled_meanwhile;
    fs::remove_all(daemon.runtime_dir(), refilled_meanwhile);
    return !refilled_meanwhile;
  }));
  EXPECT_TRUE(eventually([&] {
    return fs::exists(state_path) && connect_unix(daemon.runtime_file("ctl"), SOCK_STREAM) &&
           connect_unix(daemon.runtime_file("cm"), SOCK_SEQPACKET);
  }));
  EXPECT_EQ(daemon.figure("status", "connections"), 200U);
  EXPECT_HAS(run(daemon.command()).err, "sim0-1.lock");
  EXPECT_EQ(connections_after_kill(), 200U);
}

// A daemon for each limit, since one crowd's places would come free while the next is turned away.
class SickHostDescriptors : public SickHost, public testing::WithParamInterface<rlim_t> {};
INSTANTIATE_TEST_SUITE_P(Limit, SickHostDescriptors, testing::Values(40, 64, 130),
                         testing::PrintToStringParamName());

TEST_P(SickHostDescriptors, ClientsLeaveSomeForTheOperatorAndTheState) {
  const rlim_t limit = GetParam();
  set_limit(RLIMIT_NOFILE, limit);
  std::vector<UniqueFd> crowd;
  for (rlim_t i = 0; i < limit; ++i) {
    crowd.push_back(connect_unix(daemon.runtime_file("cm"), SOCK_SEQPACKET));  // which never says hello
    crowd.push_back(connect_unix(daemon.guest_socket(), SOCK_STREAM));
  }
  EXPECT_THROW(daemon.guest(kBob), std::runtime_error);
  EXPECT_GE(daemon.figure("status", "guests"), 1U);
  for (rlim_t i = 0; i < limit; ++i) crowd.push_back(connect_unix(daemon.runtime_file("ctl"), SOCK_STREAM));
  fs::remove(state_path);
  daemon.await_log("being saved again");
  expect_nothing_waiting(alice, kAlice);
}

class SickHostMemory : public SickHost, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Limit, SickHostMemory, testing::Values("as", "data"),
                         [](const auto& limit) { return limit.param; });

TEST_P(SickHostMemory, RefusesNewWorkAndRestartsUnderTheSameLimit) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer cannot run under a limit on addresses";
#endif
  const bool of_addresses = GetParam() == std::string("as");
  daemon.options().wrapper = {"prlimit", "--as=4000000000"};
  daemon.restart();
  const std::string status = read_file(fmt::format("/proc/{}/status", daemon.process().pid()));
  const uint64_t idle_kib = std::stoull(status.substr(status.find(of_addresses ? "VmSize:" : "VmData:") + 7));
  daemon.options().wrapper = {"prlimit", fmt::format("--{}={}", GetParam(), (idle_kib + 12'000) * 1024)};
  daemon.options().config = R"({"limits": {"connections_per_client": 1000000}})";
  daemon.restart();
  alice = daemon.guest();
  Connection first(kAlice, 1, 1);
  establish(alice, first.guest, wire, first.peer);

  const uint32_t held = fill(alice, 200'000);
  EXPECT_GT(held, 2000U);
  daemon.await_log("out_of_memory");
  EXPECT_THROW(daemon.guest(kBob), std::runtime_error);
  EXPECT_EQ(connections_after_kill(), held + 1);

  alice = daemon.guest();
  disconnect(wire, first.peer, alice, first.guest);
  for (uint32_t done = 0; done < held + kBatch; done += kBatch) {
    const uint32_t ended =
        send_reqs(alice, Connection(kAlice, 1, 1).guest.make_timeout_rej(), kFirstId + done, kBatch);
    for (uint32_t i = 0; i < ended; ++i) expect(wire, Kind::Rej);
  }
  EXPECT_EQ(daemon.figure("status", "connections"), 0U);
  EXPECT_TRUE(eventually([&] {
    try {
      daemon.guest(kBob);
      return true;
    } catch (const std::runtime_error&) {
      return false;
    }
  }));
  EXPECT_EQ(fill(alice, 2000), 2000U);
}

TEST_F(SickHost, AnAnswerThatCameWhileItWasStoppedStillCounts) {
  Connection connection(kAlice, 1, 2);
  Envelope request = connection.guest.make(Kind::Req);
  request.mad.set(req::remote_cm_timeout, 16);  // a quarter of a second, to which the router adds two
  request.mad.set(req::max_cm_retries, 0);
  request.mad.set(req::ack_timeout, 0);
  send(alice, request);
  expect(wire, connection.peer, Kind::Req);

  daemon.process().signal(SIGSTOP);
  const std::string tasks = fmt::format("/proc/{}/task", daemon.process().pid());
  for (const auto& task : fs::directory_iterator(tasks))
    ASSERT_TRUE(eventually([&] { return read_file(task.path() / "stat").find(") T") != std::string::npos; }));
  const End stray{.gid = kOtherPeer, .id = 9, .peer_gid = kAlice};
  for (int i = 0; i < 100; ++i) send(wire, stray, Kind::Rtu);  // more than one turn reads
  send(wire, connection.peer, Kind::Rep);
  std::this_thread::sleep_for(3s);
  daemon.process().signal(SIGCONT);

  expect(alice, connection.guest, Kind::Rep);
  pass(Kind::Rtu, alice, connection.guest, wire, connection.peer);
}

}  // namespace
}  // namespace madmux::test
