// What the operator learns of connections that fail. The lab's `failures` has the kernel's CM.

#include "tests/control/operator.hpp"
#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

class Failures : public Operator {
 protected:
  std::string latest(const Words& filters = {}) const {
    Words words{"refusals"};
    words.insert(words.end(), filters.begin(), filters.end());
    return json(
        R"jq(first(.[] | select(.fate == "failed")) | "\(.reason) \(.role) \(.status) \(.service)")jq",
        words);
  }
  std::string doctor_on(const std::string& check, Words question = {}) const {
    question.insert(question.begin(), {"doctor", "--json"});
    return jq(R"(.[] | select(.check == ")" + check + R"(") | .level + " " + .text)", ctl(question).out);
  }
  template <typename Link>
  static void reject(Link& link, const End& end, uint16_t reason) {
    Envelope rej = end.make(Kind::Rej);
    rej.mad.set(rej::reason, reason);
    send(link, rej);
  }
};

TEST_F(Failures, ARejectedConnectOutlivesItsProcessInEveryView) {
  Child client([&] {
    Program program(daemon);
    program.expect(MADMUX_EVENT_REJECTED, program.connect_to(kPeer));
    return 0;
  });
  const std::string pid = std::to_string(client.pid());
  End server = callee(1);
  expect(daemon.wire(), server, Kind::Req);
  reject(daemon.wire(), server, 8);
  ASSERT_EQ(client.wait(), 0) << client.err();
  ASSERT_TRUE(eventually([&] { return json("length", {"clients"}) == "0"; }));

  EXPECT_EQ(latest({"--pid", pid, "--service", "7000", "--gid", kPeer}),
            "peer_not_listening active 8 tcp:7000");
  EXPECT_EQ(latest({"--service", "7001"}) + latest({"--pid", "1"}), "");
  EXPECT_EQ(cell(text({"refusals"}), "PROCESS", 1), "control-test(" + pid + ")");
  for (const Words& question : {Words{}, Words{"--pid", pid}, Words{"--gid", kPeer}})
    EXPECT_TRUE(holds(doctor_on("failures", question), "warning a connection of control-test (pid " + pid +
                                                           ") to 192.0.2.2 for tcp:7000 failed"));
  EXPECT_EQ(doctor_on("client", {"--pid", pid}), "");
  EXPECT_EQ(doctor_on("failures", {"--gid", kPeer, "--service", "7001"}), "");
  EXPECT_TRUE(holds(doctor_on("listener", {"--gid", kPeer, "--service", "7000"}), "go to another host"));
  EXPECT_TRUE(holds(text({"stats"}), "nothing listens on that port at the peer"));
  const std::string metrics = text({"metrics"});
  EXPECT_TRUE(
      holds(metrics, R"(madmux_connection_failures_total{daemon="sim0-1",reason="peer_not_listening"} 1)"));
  expect_valid_metrics(metrics);
  daemon.await_log("a connection to 192.0.2.2 for tcp:7000");
}

TEST_F(Failures, EachWayThatAProgramsConnectionFailsHasItsReason) {
  Program program(daemon);
  program.listen();
  const auto request = [&](const End& peer) {
    send(daemon.wire(), peer, Kind::Req);
    return program.expect(MADMUX_EVENT_REQUEST).id;
  };
  must(madmux_reject(program, request(caller(1)), nullptr));
  program.expect(MADMUX_EVENT_CLOSED);
  EXPECT_EQ(latest(), "client_rejected passive null tcp:7000");
  must(madmux_destroy(program, request(caller(2))));
  EXPECT_EQ(latest(), "client_gave_up passive null tcp:7000");

  End doubter = caller(3);
  program.accept(request(doubter));
  while (kind_of(daemon.wire().receive(sim::kTimeout).value().mad) != Kind::Rep) continue;
  doubter.peer_id = std::stoul(json(R"(.[] | select(.state == "rep_sent").wire_comm_id)", {"connections"}));
  doubter.has_peer_id = true;
  reject(daemon.wire(), doubter, 28);
  program.expect(MADMUX_EVENT_REJECTED);
  EXPECT_EQ(latest(), "peer_rejected passive 28 tcp:7000");

  const madmux_id id = program.resolve(kPeer);
  must(madmux_set_option(program, id, MADMUX_OPT_CM_TIMEOUT, 8));
  must(madmux_set_option(program, id, MADMUX_OPT_CM_RETRIES, 0));
  program.expect(MADMUX_EVENT_UNREACHABLE, program.connect(id));
  EXPECT_EQ(latest(), "peer_silent active null tcp:7000");
  EXPECT_EQ(json(".[].failed | add", {"stats"}), "4");
}

TEST_F(Failures, AGuestsAreKeptInBothDirectionsAndACleanCloseIsNone) {
  GuestLink guest = daemon.guest(gid(kGuest));
  auto [active, passive] = connect_out(guest, 7);
  disconnect(guest, active, daemon.wire(), passive);
  EXPECT_EQ(latest(), "");

  End asker = caller(8, kGuest, kPeer), server = callee(9);
  pass(Kind::Req, guest, asker, daemon.wire(), server);
  reject(daemon.wire(), server, 10);
  expect(guest, Kind::Rej);
  EXPECT_EQ(latest(), "peer_cm_rejected active 10 tcp:7000");
  EXPECT_TRUE(holds(text({"refusals"}), "(REJ 10, stale connection)"));

  End answerer = callee(11, kGuest);
  pass(Kind::Req, daemon.wire(), caller(10, kPeer, kGuest), guest, answerer);
  reject(guest, answerer, 8);
  EXPECT_EQ(latest(), "client_rejected passive 8 tcp:7000");

  Envelope hasty = caller(12, kGuest, kPeer).make(Kind::Req);
  for (const Field field : {req::remote_cm_timeout, req::local_cm_timeout, req::max_cm_retries})
    hasty.mad.set(field, 0);
  send(guest, hasty);
  EXPECT_TRUE(eventually([&] { return latest() == "peer_silent active null tcp:7000"; }));
}

TEST_F(Failures, DoctorNamesAPeerThatStaysSilent) {
  Program program(daemon);
  program.connect_to(kPeer);
  EXPECT_TRUE(
      eventually([&] { return doctor_on("peer_silent").starts_with("warning 192.0.2.2 has left a REQ"); }));
  EXPECT_EQ(doctor_on("peer_silent", {"--gid", "192.0.2.3"}), "");
}

TEST_F(Failures, DoctorNamesWhoIsAtALimit) {
  configure(
      R"({"limits": {"connections_per_client": 2}, "policy": [{"max_clients": 2, "max_connections": 3}]})");
  GuestLink guest = daemon.guest(gid(kGuest));
  connect_out(guest, 7);
  EXPECT_EQ(doctor_on("limits"), "");
  connect_out(guest, 8);
  const std::string user = fmt::format("uid {} ", ::getuid());
  EXPECT_TRUE(holds(doctor_on("limits"), "warning client sim0-1/2, of " + user));
  Program program(daemon);
  program.listen();
  const std::string said = doctor_on("limits");
  EXPECT_TRUE(holds(said, "warning " + user));
  EXPECT_TRUE(holds(said, "limit of clients, with 2, and is refused more. Raise max_clients"));
  EXPECT_TRUE(holds(said, "limit of connections, with 3, and is refused more. Raise max_connections"));
}

TEST_F(Failures, DoctorNamesAUserWhoHasItsShareWhereThereIsNoPolicy) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can play another user";
  std::filesystem::permissions(daemon.dir().path(), std::filesystem::perms(0755));
  daemon.options().flags.insert(daemon.options().flags.end(), {"--socket-mode", "0666"});
  configure(R"({"limits": {"connections": 80}})");
  ASSERT_EQ(::seteuid(61001), 0);
  std::shared_ptr<void> back_to_root(nullptr, [](void*) { EXPECT_EQ(::seteuid(0), 0); });
  Program program(daemon);
  back_to_root.reset();
  for (int count = 0; count < 69; ++count) program.create();
  program.query(program.create());
  const std::string said = doctor_on("limits");
  EXPECT_TRUE(holds(said, "uid 61001 is at its limit of connections, with 70")) << said;
  EXPECT_TRUE(holds(said, "That is its share"));
}

}  // namespace
}  // namespace madmux::test
