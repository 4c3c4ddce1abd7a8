// The real daemon under a config file: whom it admits, and what SIGHUP changes.
#include <grp.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "src/base/unix_socket.hpp"
#include "tests/support/exchange.hpp"
#include "tests/support/test_daemon.hpp"

namespace madmux::test {
namespace {

constexpr uid_t kAlice = 61001, kBob = 61002, kCarol = 61003;
constexpr gid_t kVmGroup = 62001, kOtherGroup = 62002;
const Gid kFirst = gid("192.0.2.10"), kSecond = gid("192.0.2.11"), kPeer = gid("198.51.100.2");

// While it lives, the sockets that this process connects are that user's.
class ActingAs {
 public:
  explicit ActingAs(uid_t user, gid_t group = kOtherGroup, const std::vector<gid_t>& others = {})
      : own_groups_(::getgroups(0, nullptr)) {
    EXPECT_TRUE(::getgroups(static_cast<int>(own_groups_.size()), own_groups_.data()) >= 0 &&
                ::setgroups(others.size(), others.data()) == 0 && ::setegid(group) == 0 &&
                ::seteuid(user) == 0);
  }
  ActingAs(const ActingAs&) = delete;
  ActingAs& operator=(const ActingAs&) = delete;
  ~ActingAs() {
    EXPECT_TRUE(::seteuid(0) == 0 && ::setegid(::getgid()) == 0 &&
                ::setgroups(own_groups_.size(), own_groups_.data()) == 0);
  }

 private:
  std::vector<gid_t> own_groups_;
};

class Configured : public testing::Test {
 protected:
  void start(const std::string& config) {
    daemon_.options().config = config;
    ::chmod(daemon_.dir().path().c_str(), 0755);
    daemon_.start();
  }

  void hang_up(const std::string& config) {
    daemon_.dir().write("madmux.json", config);
    daemon_.process().signal(SIGHUP);
  }

  void reload(const std::string& config) {
    hang_up(config);
    daemon_.await_log("reloaded the settings", ++reloads_);
  }

  // The daemon hangs up on a guest that it refuses.
  static bool is_admitted(GuestLink& guest) {
    try {
      return guest.unregister_gid(gid("203.0.113.99")) == FrameError::NotFound;
    } catch (const std::runtime_error&) {
      return false;
    }
  }
  static bool is_admitted(GuestLink&& guest) { return is_admitted(guest); }

  GuestLink guest_of(uid_t user, gid_t group = kOtherGroup, const std::vector<gid_t>& others = {}) {
    const ActingAs acting(user, group, others);
    return daemon_.guest();
  }

  // Each socket that `user` can open.
  std::string sockets_open_to(uid_t user, gid_t group) {
    const ActingAs acting(user, group);
    std::string names;
    if (connect_unix(daemon_.guest_socket(), SOCK_STREAM)) names += "guests ";
    if (connect_unix(daemon_.runtime_file("cm"), SOCK_SEQPACKET)) names += "programs ";
    if (connect_unix(daemon_.runtime_file("ctl"), SOCK_STREAM)) names += "control ";
    return names;
  }

  // A new connection to the wire, unless the daemon rejects it for lack of resources.
  bool can_connect(GuestLink& guest, const Gid& from) {
    active_ = {.gid = from, .id = ++last_id_, .peer_gid = kPeer};
    passive_ = {.gid = kPeer, .id = ++last_id_};
    if (guest.send(active_.make(Kind::Req)) != FrameError::Ok) {
      EXPECT_EQ(expect(guest, Kind::Rej).mad.get16(rej::reason), 3);
      return false;
    }
    expect(daemon_.wire(), passive_, Kind::Req);
    pass(Kind::Rep, daemon_.wire(), passive_, guest, active_);
    pass(Kind::Rtu, guest, active_, daemon_.wire(), passive_);
    return true;
  }

  std::string ask(const std::string& command, const std::string& jq_filter) {
    const Outcome answer = run({"sh", "-c", R"("$0" --runtime-dir "$1" --json "$2" | jq -j "$3")",
                                MADMUXCTL_PATH, daemon_.runtime_dir(), command, jq_filter});
    return answer.out + answer.err;
  }

  void expect_refusals(const std::string& reason, size_t count) {
    daemon_.await_log(": " + reason + ": ");
    EXPECT_EQ(ask("stats", "[.. | objects | (.refused, .dropped) | ." + reason + "] | add"),
              std::to_string(count));
  }

  size_t log_lines_with(const std::string& text) {
    const std::string log = daemon_.log();
    size_t count = 0;
    for (size_t at = 0; (at = log.find(text, at)) != std::string::npos; ++at) ++count;
    return count;
  }

  TestDaemon daemon_{{.wire = true, .start = false}};
  End active_, passive_;  // of the latest connection
  uint32_t last_id_ = 0;
  size_t reloads_ = 0;
};

using Policy = Configured;
using Reload = Configured;

class PolicyForOthers : public Configured {
 protected:
  void SetUp() override {
    // Root in a user namespace may have no other user to be.
    if (::geteuid() != 0 || Child([] { return ::setuid(kCarol) == 0 ? 0 : 1; }).wait() != 0)
      GTEST_SKIP() << "only root can connect as other users";
  }
};

std::string policy(const std::string& rules) {
  return R"({"sockets": {"guests": {"mode": "0666"}}, "policy": [)" + rules + "]}";
}

TEST_F(Policy, AUserWithoutARuleIsRefusedLoggedAndCounted) {
  start(policy(fmt::format(R"({{"users": [{}]}})", ::geteuid() + 1)));
  EXPECT_FALSE(is_admitted(daemon_.guest()));
  expect_refusals("user_forbidden", 1);
  daemon_.await_log(fmt::format("pid {} (uid {})", ::getpid(), ::geteuid()));
}

TEST_F(Policy, OnlyGidsInTheRulesPrefixesCanBeRegistered) {
  start(policy(R"({"gid_prefixes": ["192.0.2.128/25", "fe80::/64"]})"));
  GuestLink guest = daemon_.guest();
  for (const char* inside : {"192.0.2.128", "192.0.2.255", "fe80::1"})
    EXPECT_EQ(guest.register_gid(gid(inside)), FrameError::Ok) << inside;
  for (const char* outside : {"192.0.2.127", "fe80:0:0:1::1", "2001:db8::ffff:192.0.2.128"})
    EXPECT_EQ(guest.register_gid(gid(outside)), FrameError::Access) << outside;
  expect_refusals("gid_forbidden", 3);

  // QEMU ignores the refusal, and sends from that GID all the same.
  EXPECT_EQ(guest.send(End{.gid = gid("192.0.2.127"), .id = 1, .peer_gid = kPeer}.make(Kind::Req)),
            FrameError::Access);
  expect_refusals("gid_not_owned", 1);
  expect_nothing_waiting(daemon_.wire());
}

TEST_F(Policy, AFloodOfRefusalsIsCountedInFullAndLoggedSparingly) {
  constexpr size_t kTries = 300;
  start(policy(R"({"gid_prefixes": []})"));
  const auto began = sim::Clock::now();
  // Each socket is a new client, which must not earn a new allowance of lines.
  for (size_t i = 0; i < kTries; ++i) ASSERT_EQ(daemon_.guest().register_gid(kFirst), FrameError::Access);
  expect_refusals("gid_forbidden", kTries);
  const size_t lines = log_lines_with("gid_forbidden");
  EXPECT_LE(lines, 11 + static_cast<size_t>((sim::Clock::now() - began) / std::chrono::seconds(1)));
}

TEST_F(Policy, AClientsPlaceIsFreedWhenItLeaves) {
  start(policy(R"({"max_clients": 2})"));
  GuestLink first = daemon_.guest(kFirst);
  const GuestLink second = daemon_.guest(kSecond);
  EXPECT_FALSE(is_admitted(daemon_.guest()));
  expect_refusals("client_limit", 1);
  first.close();
  EXPECT_TRUE(eventually([&] { return is_admitted(daemon_.guest()); }));
}

TEST_F(Policy, NeitherMoreSocketsNorNewOnesNorARestartMultiplyAQuota) {
  start(policy(R"({"max_connections": 2})"));
  GuestLink first = daemon_.guest(kFirst);
  GuestLink second = daemon_.guest(kSecond);
  ASSERT_TRUE(can_connect(second, kSecond));
  ASSERT_TRUE(can_connect(first, kFirst));
  EXPECT_FALSE(can_connect(second, kSecond));
  End caller{.gid = kPeer, .id = 900, .peer_gid = kFirst};
  send(daemon_.wire(), caller, Kind::Req);
  expect(daemon_.wire(), caller, Kind::Rej);
  expect_refusals("connection_limit", 2);

  // The peer does not answer the DREQ, so the connection stays charged.
  first.close();
  expect(daemon_.wire(), Kind::Dreq);
  GuestLink again = daemon_.guest(kFirst, true);
  EXPECT_FALSE(can_connect(again, kFirst));

  daemon_.restart(SIGKILL);
  GuestLink returned = daemon_.guest();
  ASSERT_EQ(returned.register_gid(gid("192.0.2.12")), FrameError::Ok);
  EXPECT_FALSE(can_connect(returned, gid("192.0.2.12")));
}

TEST_F(Policy, AUserWhomAReloadShutsOutIsRefusedUnderThatReason) {
  start("{}");
  GuestLink guest = daemon_.guest(kFirst, true);
  ASSERT_TRUE(can_connect(guest, kFirst));
  reload(policy(R"({"max_clients": 0})"));
  EXPECT_FALSE(can_connect(guest, kFirst));
  End caller{.gid = kPeer, .id = 900, .peer_gid = kFirst};
  send(daemon_.wire(), caller, Kind::Req);
  expect(daemon_.wire(), caller, Kind::Rej);
  expect_refusals("user_forbidden", 2);

  reload("{}");
  EXPECT_TRUE(can_connect(guest, kFirst));
}

TEST_F(Policy, TheLimitsApplyWithoutAnyRule) {
  start(R"({"limits": {"clients": 1, "gids_per_client": 1, "connections_per_client": 2}})");
  GuestLink guest = daemon_.guest(kFirst, true);
  EXPECT_FALSE(is_admitted(daemon_.guest()));
  expect_refusals("client_limit", 1);
  EXPECT_NE(guest.register_gid(kSecond), FrameError::Ok);
  expect_refusals("gid_limit", 1);
  EXPECT_TRUE(can_connect(guest, kFirst) && can_connect(guest, kFirst));
  EXPECT_FALSE(can_connect(guest, kFirst));
  expect_refusals("connection_limit", 1);
}

TEST_F(PolicyForOthers, SocketsAreClosedByDefaultWhateverTheUmask) {
  const mode_t mask = ::umask(0);
  start("{}");
  ::umask(mask);
  EXPECT_EQ(sockets_open_to(kAlice, 0), "");
  EXPECT_EQ(sockets_open_to(0, 0), "guests programs control ");
}

TEST_F(PolicyForOthers, AGroupForClientsDoesNotOpenTheOperatorsSocket) {
  daemon_.options().flags = {"--socket-group", std::to_string(kVmGroup)};
  start("{}");
  EXPECT_EQ(sockets_open_to(kAlice, kVmGroup), "guests programs ");
  EXPECT_EQ(sockets_open_to(kAlice, kOtherGroup), "");
}

TEST_F(PolicyForOthers, AReloadOpensAndClosesSockets) {
  start("{}");
  reload(R"({"sockets": {"guests": {"group": 62001}, "control": {"group": 62002}}})");
  EXPECT_EQ(sockets_open_to(kAlice, kVmGroup), "guests ");
  EXPECT_EQ(sockets_open_to(kAlice, kOtherGroup), "control ");
  // With a mode and no group, the group is the daemon's own, as it would be after a restart.
  reload(R"({"sockets": {"guests": {"mode": "0660"}}})");
  EXPECT_EQ(sockets_open_to(kAlice, kVmGroup), "");
  EXPECT_EQ(sockets_open_to(kAlice, kOtherGroup), "");
}

TEST_F(PolicyForOthers, TheFirstRuleThatNamesTheUserOrAGroupApplies) {
  start(policy(R"({"users": [61001], "gid_prefixes": ["192.0.2.10"]},
                  {"groups": [62001], "gid_prefixes": ["192.0.2.11"]})"));
  GuestLink alice = guest_of(kAlice, kVmGroup);
  EXPECT_EQ(alice.register_gid(kSecond), FrameError::Access);
  EXPECT_EQ(guest_of(kBob, kVmGroup).register_gid(kFirst), FrameError::Access);
  EXPECT_EQ(alice.register_gid(kFirst), FrameError::Ok);
  EXPECT_EQ(guest_of(kCarol, kOtherGroup, {5, kVmGroup}).register_gid(kSecond), FrameError::Ok);
  EXPECT_FALSE(is_admitted(guest_of(kCarol)));
  EXPECT_FALSE(is_admitted(daemon_.guest())) << "root is no exception";
  expect_refusals("user_forbidden", 2);
}

TEST_F(PolicyForOthers, EachUserOfARuleHasItsOwnQuota) {
  start(policy(R"({"max_clients": 1, "max_connections": 1})"));
  GuestLink alice = guest_of(kAlice);
  ASSERT_EQ(alice.register_gid(kFirst), FrameError::Ok);
  EXPECT_TRUE(can_connect(alice, kFirst));
  EXPECT_FALSE(can_connect(alice, kFirst));
  EXPECT_FALSE(is_admitted(guest_of(kAlice)));
  GuestLink bob = guest_of(kBob);
  ASSERT_EQ(bob.register_gid(kSecond), FrameError::Ok);
  EXPECT_TRUE(can_connect(bob, kSecond));
}

TEST_F(Reload, ChangesThePolicyAndDropsNobody) {
  start(policy(R"({"gid_prefixes": ["192.0.2.10"]})"));
  GuestLink guest = daemon_.guest(kFirst);
  ASSERT_TRUE(can_connect(guest, kFirst));
  EXPECT_EQ(guest.register_gid(kSecond), FrameError::Access);
  reload(policy(R"({"gid_prefixes": ["192.0.2.11"]})"));
  EXPECT_EQ(guest.register_gid(kSecond), FrameError::Ok);
  disconnect(daemon_.wire(), passive_, guest, active_);
  EXPECT_TRUE(can_connect(guest, kFirst));
}

TEST_F(Reload, AClientThatIsNoLongerAdmittedKeepsWhatItHasAndGetsNoMore) {
  start("{}");
  GuestLink guest = daemon_.guest(kFirst);
  ASSERT_TRUE(can_connect(guest, kFirst));
  End active = active_;
  End passive = passive_;
  reload(policy(fmt::format(R"({{"users": [{}]}})", ::geteuid() + 1)));
  EXPECT_FALSE(is_admitted(daemon_.guest()));
  EXPECT_EQ(guest.register_gid(kSecond), FrameError::Access);
  EXPECT_FALSE(can_connect(guest, kFirst));
  disconnect(guest, active, daemon_.wire(), passive);
  reload(policy(R"({"max_clients": 0})"));
  EXPECT_EQ(guest.register_gid(kSecond), FrameError::Access);
  EXPECT_FALSE(can_connect(guest, kFirst));
  reload("{}");
  EXPECT_TRUE(can_connect(guest, kFirst));
}

TEST_F(Reload, ABadOrMissingFileLeavesAllTheOldSettings) {
  start(policy(R"({"gid_prefixes": ["192.0.2.10"]})"));
  GuestLink guest = daemon_.guest(kFirst);
  ASSERT_TRUE(can_connect(guest, kFirst));
  hang_up(R"({"limits": {"clients": 1}, "polcy": [{}]})");
  daemon_.await_log("madmux.json:1:28: unknown key");
  hang_up("");
  daemon_.await_log("the file has no settings");
  std::filesystem::remove(daemon_.config_file());
  daemon_.process().signal(SIGHUP);
  daemon_.await_log("the old settings stay in force", 3);
  EXPECT_EQ(daemon_.guest().register_gid(kSecond), FrameError::Access);
  disconnect(guest, active_, daemon_.wire(), passive_);
  reload("{}");
  EXPECT_EQ(guest.register_gid(kSecond), FrameError::Ok);
}

TEST_F(Reload, AddsAPortAndServesARemovedOneUntilItIsUnused) {
  const ScratchDir dir;
  const auto write = [&](const std::string& ports, const std::string& prefix) {
    dir.write("site.json",
              fmt::format(R"({{"simulate": true, "ports": [{}], "sockets": {{"prefix": "{}/{}"}}}})", ports,
                          dir.path(), prefix));
  };
  write(R"("old0")", "mux");
  Child daemon({madmuxd_path(), "--config", dir.path() + "/site.json", "--runtime-dir", dir.path()});
  daemon.await_output(" ready\n");
  GuestLink guest(dir.path() + "/mux-old0-1");
  ASSERT_EQ(guest.register_gid(kFirst), FrameError::Ok);

  write(R"("new0")", "moved");
  daemon.signal(SIGHUP);
  daemon.await_output("only a restart can change the socket prefix");
  daemon.await_output("reloaded the settings");
  EXPECT_TRUE(is_admitted(GuestLink(dir.path() + "/mux-new0-1")));
  end_hold(guest, kFirst);
  guest.close();
  daemon.await_output("old0-1: no longer served");
  EXPECT_FALSE(std::filesystem::exists(dir.path() + "/mux-old0-1"));
  const Outcome ports = run({MADMUXCTL_PATH, "--runtime-dir", dir.path(), "ports"});
  EXPECT_NE(ports.out.find("new0"), std::string::npos) << ports.err;
  EXPECT_EQ(ports.out.find("old0"), std::string::npos);
  EXPECT_EQ(daemon.end(SIGTERM), 0) << daemon.err();
}

}  // namespace
}  // namespace madmux::test
