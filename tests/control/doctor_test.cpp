// doctor on one address or service, and those of its remedies that need no real port. The lab has the others.

#include <sys/stat.h>

#include "tests/control/operator.hpp"
#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

class Doctor : public Operator {
 protected:
  std::string says(const std::string& check, Words question = {},
                   const char* part = R"(.level + " " + .text)") const {
    question.insert(question.begin(), {"doctor", "--json"});
    return jq(fmt::format(R"(.[] | select(.check == "{}") | {})", check, part), ctl(question).out);
  }
  void follow(const std::string& check, const Words& question = {}) const {
    const std::string fix = says(check, question, ".fix | values");
    ASSERT_NE(fix, "");
    const std::string programs = std::filesystem::path(MADMUXCTL_PATH).parent_path();
    output_of({"sh", "-c", "PATH=$0:$PATH; " + fix, programs});
  }
};

TEST_F(Doctor, SpeaksOfOneAddressAndBlamesNoOther) {
  configure(R"({"policy": [{"gid_prefixes": ["192.0.2.0/25"]}]})");
  Child trace(command({"trace", "--count", "1"}));
  trace.await_output("listening");
  const Vm refused(daemon, "web", {"192.0.2.200"});
  EXPECT_EQ(trace.wait(), 0);
  EXPECT_TRUE(holds(trace.out(), "::ffff:192.0.2.200 from sim0-1/2: registration => refused, gid_forbidden"));
  GuestLink healthy = daemon.guest(gid("192.0.2.10"));
  connect_out(healthy, 7);

  for (const Words& question : {Words{"--gid", "192.0.2.200"}, Words{"--name", "web"}, Words{"192.0.2.200"},
                                Words{"web"}, Words{"--pid", std::to_string(refused.pid())}}) {
    const std::string said = says("registration", question);
    EXPECT_TRUE(holds(said, "problem 192.0.2.200 was refused to guest sim0-1/2 (web, pid"));
    EXPECT_TRUE(holds(said, "gid_forbidden"));
  }
  EXPECT_TRUE(holds(says("registration"), "warning 192.0.2.200 was refused"));
  EXPECT_EQ(json(".[] | [.source_gid, .fate, .reason, .count]", {"refusals", "--name", "web"}),
            R"(["::ffff:192.0.2.200","refused","gid_forbidden",1])");

  const std::string well = text({"doctor", "--gid", "192.0.2.10"});
  EXPECT_TRUE(holds(well, "192.0.2.10 belongs to guest sim0-1/3"));
  EXPECT_TRUE(holds(well, "and has 1 connection\n"));
  EXPECT_FALSE(holds(well, "gid_forbidden"));
  EXPECT_TRUE(holds(says("address_owner", {"--gid", kPeer}), "it is another host's, with 1 connection"));
  EXPECT_TRUE(holds(says("client", {"--name", "mail"}), "problem no client is named mail"));
  EXPECT_TRUE(holds(says("client", {"--pid", "1"}), "problem no client has pid 1"));
  EXPECT_EQ(json("length", {"refusals", "--pid", std::to_string(refused.pid())}), "1");
  EXPECT_EQ(json("length", {"refusals", "--pid", std::to_string(::getpid())}), "0");
  EXPECT_TRUE(holds(says("config", {"--config", "other.json"}), "note a daemon answers"));
  daemon.stop();
  EXPECT_TRUE(holds(says("address_on_host", {"--gid", "127.0.0.1"}), "the host has 127.0.0.1 on lo"));
}

TEST_F(Doctor, SaysWhatWasLastDroppedForAnAddressAndForgetsTheOldest) {
  GuestLink guest = daemon.guest(gid("192.0.2.10"));
  const auto send_from = [&](const std::string& address) {
    guest.send(End{.gid = gid(address), .id = 8, .peer_gid = gid(kPeer)}.make(Kind::Req));
  };
  send_from("192.0.2.99");
  send_from("192.0.2.99");
  EXPECT_TRUE(holds(says("refusals", {"--gid", "192.0.2.99"}), "(2 times in all), with gid_not_owned"));
  for (int host = 1; host <= 600; ++host) send_from(fmt::format("2001:db8::{}", host));
  EXPECT_EQ(json("[length, .[0].source_gid]", {"refusals"}), R"([512,"2001:db8::600"])");
  EXPECT_TRUE(holds(says("refusals", {"--gid", "192.0.2.99"}), "ok nothing was lately refused"));
}

TEST_F(Doctor, SaysWhetherAnythingListens) {
  const Words question{"--gid", kHost, "--service", "7000"};
  End unheard = caller(1);
  send(daemon.wire(), unheard, Kind::Req);
  expect(daemon.wire(), Kind::Rej);
  const std::string said = says("listener", question);
  EXPECT_TRUE(holds(said, "warning 192.0.2.2 asked 192.0.2.1 for tcp:7000"));
  EXPECT_TRUE(holds(said, "problem nothing listens for 7000 on 192.0.2.1"));
  EXPECT_TRUE(holds(says("listener", {kHost, "--port", "7000"}), "problem nothing listens for 7000 on"));
  EXPECT_TRUE(holds(says("listener", {"--service", "7000"}), "problem no program listens for 7000"));

  Program program(daemon);
  program.listen("::");
  EXPECT_TRUE(holds(says("listener", {"--gid", "2001:db8::1", "--service", "7000"}), "ok program sim0-1/2"));
  EXPECT_TRUE(holds(says("listener", {"--gid", kHost, "--service", "udp:7000"}), "problem nothing listens"));
  program.listen("0.0.0.0", nullptr, 0, MADMUX_PS_UDP);
  EXPECT_TRUE(holds(says("listener", {"--gid", "2001:db8::1", "--service", "udp:7000"}),
                    "listens for udp:7000 on every ipv4 address. A"));
  const GuestLink guest = daemon.guest(gid(kGuest));
  EXPECT_TRUE(holds(says("listener", {"--gid", kGuest, "--service", "7000"}), "note requests for 7000"));
}

TEST_F(Doctor, TellsAProgramThatIsAwayFromAGuestAndFreesEither) {
  const Vm vm(daemon, "web", {"192.0.2.20"});
  Program program(daemon);
  program.listen();
  program.connect_to(kHost);
  program.accept(program.expect(MADMUX_EVENT_REQUEST).id);
  program.establish(program.expect(MADMUX_EVENT_RESPONSE).id);
  daemon.stop();
  ASSERT_TRUE(std::filesystem::remove(daemon.runtime_file("keep")));  // the next run cannot find the keeper
  daemon.start();
  const Words said = lines_of(says("client_away"));
  ASSERT_EQ(said.size(), 2U);
  EXPECT_TRUE(holds(said[0], "QEMU needs reconnect=1"));
  EXPECT_TRUE(holds(said[1], "has closed its socket, so restart it"));
  EXPECT_FALSE(holds(said[1], "QEMU"));
  follow("client_away");
  EXPECT_EQ(says("client_away"), "");
}

TEST_F(Doctor, ItsCommandsResumeAStoppedClientAndAStoppedDaemon) {
  const Vm vm(daemon, "web", {"192.0.2.20"});
  ::kill(vm.pid(), SIGSTOP);
  ::waitpid(vm.pid(), nullptr, WUNTRACED);
  EXPECT_TRUE(holds(says("client_stopped"), "(web, pid"));
  follow("client_stopped");
  EXPECT_EQ(says("client_stopped"), "");

  const Stall stall(daemon);
  EXPECT_TRUE(holds(says("daemon", {"--timeout", "1"}), "is stopped by a signal"));
  follow("daemon", {"--timeout", "1"});
  EXPECT_EQ(ctl({"doctor"}).status, 0);
}

TEST_F(Doctor, ItsCommandsCloseTheOperatorsSocketAndApplyAnEdit) {
  configure(R"({"limits": {"clients": 1}})");
  ::chmod(daemon.runtime_file("ctl").c_str(), 0666);
  follow("control_socket");
  EXPECT_EQ(says("control_socket"), "");

  const GuestLink guest = daemon.guest(gid(kGuest));
  EXPECT_TRUE(holds(says("limits"), "has reached limits.clients, 1"));
  follow("limits");
  daemon.dir().write("madmux.json", R"({"limits": {"clients": 2}})");
  EXPECT_TRUE(holds(says("config"), "limits.clients: 1 -> 2"));
  follow("config");
  EXPECT_EQ(says("config") + says("limits"), "");
}

TEST_F(Doctor, FindsTheMistakeThatKeepsADaemonDown) {
  configure("{}");
  daemon.dir().write("madmux.json", R"({"polcy": []})");
  EXPECT_TRUE(holds(says("config"), "warning daemon sim0-1 goes on with its old settings"));
  daemon.stop();
  EXPECT_TRUE(holds(says("config", {"--config", daemon.config_file()}), "madmux.json:1:2: unknown key"));
}

}  // namespace
}  // namespace madmux::test
