// Starting and stopping, as far as no kernel module is needed. The lab has the rest.

#include <sys/stat.h>

#include <filesystem>

#include "tests/daemon/common.hpp"

namespace madmux::test {
namespace {

namespace fs = std::filesystem;

struct stat status_of(const std::string& path) {
  struct stat status {};
  EXPECT_EQ(::stat(path.c_str(), &status), 0) << path;
  return status;
}

void expect_serves(const std::string& socket) {
  GuestLink guest(socket);
  ASSERT_EQ(guest.register_gid(kCarol), FrameError::Ok);
  end_hold(guest, kCarol);
  ASSERT_EQ(guest.unregister_gid(kCarol), FrameError::Ok);
}

class StartStop : public testing::Test {
 protected:
  std::vector<std::string> command_with(const std::vector<std::string>& flags) const {
    std::vector<std::string> argv = daemon.command();
    argv.insert(argv.end(), flags.begin(), flags.end());
    return argv;
  }

  // The same socket, from another runtime directory.
  std::vector<std::string> command_of_rival() const {
    return {madmuxd_path(), "-d", "sim0", "--simulate", "-s", dir + "/mux", "--runtime-dir", dir + "/other"};
  }

  static void expect_refusal(const std::vector<std::string>& argv, const char* cause, const char* remedy) {
    const Outcome outcome = run(argv);
    EXPECT_TRUE(outcome.status == 1 || outcome.status == 2) << outcome.status;
    EXPECT_HAS(outcome.err, cause);
    EXPECT_HAS(outcome.err, remedy);
    EXPECT_LACKS(outcome.err, "Sanitizer");
    EXPECT_EQ(outcome.out, "");
  }

  TestDaemon daemon{{.start = false}};
  const std::string dir = daemon.dir().path();
};

TEST_F(StartStop, HelpNamesTheFlagsOfRdmacmMux) {
  const Outcome outcome = run({madmuxd_path(), "-h"});
  EXPECT_EQ(outcome.status, 0);
  for (const char* flag : {"-d,", "-p,", "-s,", "-h,", "/var/run/rdmacm-mux"}) EXPECT_HAS(outcome.out, flag);
}

TEST_F(StartStop, RefusesBadFlags) {
  expect_refusal({madmuxd_path()}, "no device", "-d");
  expect_refusal(command_with({"--frobnicate"}), "--frobnicate", "-h");
  expect_refusal(command_with({"-p", "256"}), "256", "-h");
  expect_refusal(command_with({"--socket-mode", "999"}), "--socket-mode 999", "octal");
  expect_refusal(command_with({"--socket-group", "madmux-no-such"}), "madmux-no-such", "group");
}

TEST_F(StartStop, NeverSimulatesUnasked) {
  expect_refusal({madmuxd_path(), "-d", "madmux_none", "-s", dir + "/mux", "--runtime-dir", dir},
                 "no such device: madmux_none", "; ");
  EXPECT_FALSE(fs::exists(dir + "/mux-madmux_none-1"));
}

TEST_F(StartStop, TakesTheLongestSocketPathAndNoLonger) {
  const std::string suffix = "-sim0-1";
  const std::string prefix = dir + "/" + std::string(107 - dir.size() - 1 - suffix.size(), 'x');
  expect_refusal(command_with({"-s", prefix + "x"}), "socket path too long", "shorter -s");
  daemon.options().flags = {"-s", prefix};
  daemon.start();
  expect_serves(prefix + suffix);
}

TEST_F(StartStop, ExplainsPathsThatItCannotUse) {
  expect_refusal(command_with({"-s", dir + "/none/mux"}), "cannot create the socket", "directory must exist");
  daemon.dir().write("mux-sim0-1", "precious");
  expect_refusal(daemon.command(), "is not a socket", "choose another path");
  EXPECT_EQ(read_file(daemon.guest_socket()), "precious");
  expect_refusal({madmuxd_path(), "-d", "sim0", "--simulate", "-s", dir + "/other", "--runtime-dir",
                  daemon.guest_socket()},
                 "runtime directory", "--runtime-dir");
  expect_refusal(command_with({"-s", dir + "/other", "--wire", dir + "/none"}), "cannot connect to the wire",
                 "first");
}

TEST_F(StartStop, LeavesARunningInstanceAlone) {
  daemon.start();
  GuestLink alice = daemon.guest(kAlice);
  const auto socket = status_of(daemon.guest_socket()).st_ino;
  const auto state = status_of(daemon.runtime_file("state")).st_ino;
  expect_refusal(daemon.command(), "another instance is already running", "stop it first");
  expect_refusal(command_of_rival(), "another instance is already running", "stop it first");
  EXPECT_EQ(status_of(daemon.guest_socket()).st_ino, socket);
  EXPECT_EQ(status_of(daemon.runtime_file("state")).st_ino, state);
  expect_nothing_waiting(alice, kAlice);
  expect_serves(daemon.guest_socket());
}

TEST_F(StartStop, LeavesTheSocketOfItsSuccessorAlone) {
  daemon.start();
  fs::remove(daemon.guest_socket());
  Child successor(command_of_rival());
  successor.await_output(" ready\n");
  daemon.stop();
  ASSERT_TRUE(fs::exists(daemon.guest_socket()));
  expect_serves(daemon.guest_socket());
}

TEST_F(StartStop, RunsWithItsStandardDescriptorsClosed) {
  daemon.options().wrapper = {"sh", "-c", "exec \"$@\" <&- >&- 2>&-", "sh"};
  Child process(daemon.command());
  expect_serves(daemon.guest_socket());
  EXPECT_EQ(process.end(SIGTERM), 0);
}

TEST_F(StartStop, KeepsPortZeroInTheSocketsName) {
  daemon.options().flags = {"-p", "0"};
  daemon.start();
  expect_serves(dir + "/mux-sim0-0");
  EXPECT_FALSE(fs::exists(daemon.guest_socket()));
}

TEST_F(StartStop, ReclaimsTheSocketOfAKilledDaemon) {
  daemon.start();
  daemon.stop(SIGKILL);
  ASSERT_TRUE(fs::is_socket(daemon.guest_socket()));
  daemon.start();
  expect_serves(daemon.guest_socket());
}

TEST_F(StartStop, ExitsZeroOnSigtermAndSigint) {
  for (const int signal : {SIGTERM, SIGINT}) {
    daemon.start();
    GuestLink alice = daemon.guest(kAlice);
    daemon.stop(signal);
    EXPECT_FALSE(fs::exists(daemon.guest_socket()));
    EXPECT_FALSE(alice.receive(sim::kTimeout));
    EXPECT_EQ(alice.fd(), -1);
  }
}

TEST_F(StartStop, ExitsZeroHoweverOftenItIsSignalled) {
  Child process(daemon.command());
  process.await_output(" ready\n");
  const auto deadline = sim::Clock::now() + sim::kTimeout;
  for (int i = 0; process.is_running() && sim::Clock::now() < deadline; ++i) {
    process.signal(std::array{SIGTERM, SIGINT, SIGHUP}.at(i % 3));
    ::usleep(50);
  }
  EXPECT_EQ(process.wait(), 0);
}

TEST_F(StartStop, RunsUnderTheNameRdmacmMux) {
  std::vector<std::string> argv = daemon.command();
  argv[0] = dir + "/rdmacm-mux";
  fs::create_symlink(madmuxd_path(), argv[0]);
  Child process(argv);
  process.await_output("rdmacm-mux: ready\n");
  expect_serves(daemon.guest_socket());
  EXPECT_EQ(process.end(SIGTERM), 0);
}

TEST_F(StartStop, SetsTheSocketsModeAndGroup) {
  const auto mode = [&] { return status_of(daemon.guest_socket()).st_mode & 07777; };
  const gid_t group = ::geteuid() == 0 ? 1 : ::getegid();
  daemon.start();
  EXPECT_EQ(mode(), 0600U);
  EXPECT_EQ(status_of(daemon.runtime_file("state")).st_mode & 07777, 0600U);
  daemon.options().flags = {"--socket-group", std::to_string(group)};
  daemon.restart();
  EXPECT_EQ(mode(), 0660U);
  EXPECT_EQ(status_of(daemon.guest_socket()).st_gid, group);
  daemon.options().flags = {"--socket-mode", "0666"};
  daemon.restart();
  EXPECT_EQ(mode(), 0666U);
}

TEST_F(StartStop, OneDaemonPerPortSharesARuntimeDirectory) {
  daemon.start();
  Child second(command_with({"-p", "2"}));
  second.await_output(" ready\n");
  GuestLink first_guest = daemon.guest(kAlice), second_guest(dir + "/mux-sim0-2");
  ASSERT_EQ(second_guest.register_gid(kBob), FrameError::Ok);
  daemon.restart(SIGKILL);
  expect_nothing_waiting(second_guest, kBob);
  EXPECT_EQ(second.end(SIGTERM), 0);

  first_guest = daemon.guest();
  expect_nothing_waiting(first_guest, kAlice);
  EXPECT_EQ(first_guest.unregister_gid(kBob), FrameError::NotFound);
}

}  // namespace
}  // namespace madmux::test
