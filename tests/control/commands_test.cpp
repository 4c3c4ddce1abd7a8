// What each command shows and does.

#include <set>

#include "tests/control/operator.hpp"

namespace madmux::test {
namespace {

TEST_F(Operator, StatusPortsAndClientsDescribeTheDaemon) {
  GuestLink guest = daemon.guest(gid("192.0.2.10")), other = daemon.guest(gid("2001:db8::11"));
  connect_out(guest, 7);
  EXPECT_EQ(json(".[] | [.daemon, .pid, .simulated, .ports_active, .guests, .connections]", {"status"}),
            fmt::format(R"(["sim0-1",{},true,1,2,1])", daemon.process().pid()));
  EXPECT_EQ(cell(text({"status"}), "CONNECTIONS", 1), "1");

  const std::string ports = text({"ports", "--port", "sim0:1"});
  EXPECT_EQ(cell(ports, "STATE", 1), "active");
  EXPECT_EQ(cell(ports, "SOCKET", 1), daemon.guest_socket());
  EXPECT_EQ(text({"--json", "ports", "--state", "down"}), "[]\n");

  EXPECT_EQ(
      json("map([.client_kind, .gids, .connections, .uid])", {"clients"}),
      fmt::format(R"([["guest",["::ffff:192.0.2.10"],1,{0}],["guest",["2001:db8::11"],0,{0}]])", ::getuid()));
  EXPECT_EQ(cell(text({"clients", "--gid", "2001:db8::11"}), "GIDS", 1), "2001:db8::11");
}

TEST_F(Operator, ConnectionsShowBothIdsAndRetriesAndAreFiltered) {
  GuestLink first = daemon.guest(gid("192.0.2.10")), second = daemon.guest(gid("192.0.2.111"));
  connect_out(first, 7);
  const End clashing{.gid = gid("192.0.2.111"), .id = 7, .peer_gid = gid("192.0.2.3")};
  uint32_t wire_id = 0;
  for (int i = 0; i < 3; ++i) {
    send(second, clashing, Kind::Req);
    wire_id = expect(daemon.wire(), Kind::Req).mad.get32(header::local_id);
  }
  ASSERT_NE(wire_id, 7U);

  EXPECT_EQ(
      json(".[] | [.local_gid, .remote_gid, .role, .local_qpn, .remote_qpn, .remote_wire_comm_id, .service, "
           ".service_port, .state_seconds >= 0]",
           {"connections", "--state", "established"}),
      R"(["::ffff:192.0.2.10","::ffff:192.0.2.2","active",7,4103,4103,"tcp:7471",7471,true])");
  EXPECT_EQ(json(".[] | [.state, .client_comm_id, .wire_comm_id, .remote_qpn, .retries]",
                 {"connections", "--gid", "192.0.2.3"}),
            fmt::format(R"(["req_sent",7,{},null,2])", wire_id));
  EXPECT_EQ(json("length", {"connections", "--pid", std::to_string(daemon.process().pid())}), "0");

  const std::string table = text({"connections", "--port", "sim0", "--pid", std::to_string(::getpid())});
  ASSERT_EQ(lines_of(table).size(), 3U);
  EXPECT_EQ((std::set{cell(table, "WIRE-ID", 1), cell(table, "WIRE-ID", 2)}),
            (std::set<std::string>{"0x00000007", fmt::format("{:#010x}", wire_id)}));
}

TEST_F(Operator, APortThatNoDaemonHasIsNotTakenForAQuietOne) {
  for (const char* listing : {"ports", "clients", "connections", "sessions"}) {
    expect_failure({listing, "--json", "--port", "sim0:2"}, 1,
                   "no daemon has a port sim0-2; the ports are: sim0-1");
    EXPECT_EQ(ctl({listing, "--port", "sim0", "--gid", "192.0.2.99"}).err, "");
  }
  EXPECT_TRUE(
      holds(ctl({"ports", "--daemon", "sim0-1", "--port", "sim1"}).err, "no daemon named sim0-1 has"));
  expect_failure({"trace", "--port", "7471"}, 1, "give --service");
  EXPECT_TRUE(holds(ctl({"doctor", "--port", "sim1"}).out, "problem  no daemon has a port sim1"));
}

TEST_F(Operator, IsToldWhileTheStateIsNotSaved) {
  const auto saved = [&] { return cell(text({"status"}), "SAVED", 1); };
  EXPECT_EQ(saved(), "yes");
  const std::string obstacle = daemon.runtime_file("state.new");
  std::filesystem::create_directory(obstacle);
  std::filesystem::remove(daemon.runtime_file("state"));
  daemon.await_log("cannot save state");

  EXPECT_EQ(saved(), "NO");
  EXPECT_EQ(json(".[] | [.state_saved, .state_failures > 0, .state_problem != null]", {"status"}),
            "[false,true,true]");
  const Outcome doctor = ctl({"doctor"});
  EXPECT_EQ(doctor.status, 1);
  EXPECT_TRUE(holds(doctor.out, "does not save its state"));
  const std::string metrics = text({"metrics"});
  EXPECT_TRUE(holds(metrics, "madmux_state_saved{daemon=\"sim0-1\"} 0"));
  expect_valid_metrics(metrics);

  std::filesystem::remove(obstacle);
  daemon.await_log("being saved again");
  EXPECT_EQ(saved(), "yes");
  EXPECT_EQ(ctl({"doctor"}).status, 0);
}

TEST_F(Operator, StatsAndMetricsCountByKindAndReason) {
  GuestLink guest = daemon.guest(gid("192.0.2.10")), rival = daemon.guest();
  connect_out(guest, 1);
  connect_out(guest, 2);
  ASSERT_NE(rival.register_gid(gid("192.0.2.10")), FrameError::Ok);

  EXPECT_EQ(
      json(".[] | [.from_clients.REQ, .from_fabric.REP, .transmitted.RTU, .refused.gid_taken]", {"stats"}),
      "[2,2,2,1]");
  const std::string table = text({"stats"});
  EXPECT_EQ(cell(table, "TRANSMITTED", 1), "2");
  EXPECT_TRUE(holds(table, "another client owns this GID"));
  EXPECT_FALSE(holds(table, "port_down"));

  const std::string metrics = text({"metrics"});
  expect_valid_metrics(metrics);
  for (const char* line :
       {R"(madmux_mads_transmitted_total{daemon="sim0-1",kind="REQ"} 2)",
        R"(madmux_refusals_total{daemon="sim0-1",reason="gid_taken"} 1)",
        R"(madmux_port_up{daemon="sim0-1",port="sim0-1"} 1)", "# TYPE madmux_handshake_seconds histogram",
        R"(madmux_handshake_seconds_bucket{daemon="sim0-1",le="60"} 2)",
        R"(madmux_handshake_seconds_count{daemon="sim0-1"} 2)"}) {
    EXPECT_TRUE(holds(metrics, std::string(line) + "\n"));
  }
  EXPECT_TRUE(holds(json(R"(.[] | select(.check == "refusals").text)", {"doctor"}), "1 of gid_taken"));
}

TEST_F(Operator, DisconnectTellsBothEndsAndAnOldIdHitsNoNewConnection) {
  GuestLink guest = daemon.guest(gid("192.0.2.10"));
  auto [active, passive] = connect_out(guest, 7);
  const std::string id = json(".[].id", {"connections"});
  const std::string said = text({"disconnect", id});
  EXPECT_TRUE(holds(said, "ended connection " + id + " of guest sim0-1/2"));
  EXPECT_TRUE(holds(said, "between 192.0.2.10 and 192.0.2.2, for tcp:7471"));
  expect(guest, active, Kind::Dreq);
  expect(daemon.wire(), passive, Kind::Dreq);
  send(daemon.wire(), passive, Kind::Drep);
  expect_nothing_waiting(daemon.wire());
  guest.send(active.make(Kind::Drep));
  ASSERT_TRUE(eventually([&] { return text({"--json", "connections"}) == "[]\n"; }));

  connect_out(guest, 7);
  expect_failure({"disconnect", id}, 1, "there is no connection");
  EXPECT_EQ(json(".[].state", {"connections"}), "established");
}

TEST_F(Operator, KickClosesOneClientAndEndsItsConnections) {
  GuestLink guest = daemon.guest(gid("192.0.2.10")), other = daemon.guest(gid("192.0.2.11"));
  auto [active, passive] = connect_out(guest, 7);
  text({"kick", json(".[].id", {"clients", "--gid", "192.0.2.10"})});
  expect(daemon.wire(), passive, Kind::Dreq);
  daemon.await_log("the operator kicked");
  EXPECT_EQ(json("map(.gids[])", {"clients"}), R"(["::ffff:192.0.2.11"])");
  EXPECT_EQ(other.register_gid(gid("192.0.2.10")), FrameError::Ok);
  expect_failure({"kick", "1"}, 1, "there is no client 1");
}

TEST_F(Operator, TraceSaysWhatBecameOfEachMadAndWhy) {
  GuestLink guest = daemon.guest(gid("192.0.2.10"));
  Child all(command({"trace"})), narrow(command({"trace", "--json", "--gid", "203.0.113.1", "--count", "2"}));
  all.await_output("listening");
  narrow.await_output("listening");

  connect_out(guest, 7);
  guest.send(End{.gid = gid("192.0.2.99"), .id = 8, .peer_gid = gid("192.0.2.2")}.make(Kind::Req));
  expect_nothing_waiting(daemon.wire());

  ASSERT_EQ(narrow.wait(), 0);
  EXPECT_EQ(jq("[.origin, .kind, .fate]", narrow.out()),
            "[\"fabric\",\"REQ\",\"answered\"]\n[\"daemon\",\"REJ\",\"transmitted\"]");
  ASSERT_EQ(all.end(SIGINT), 0);
  const Words lines = lines_of(all.out());
  ASSERT_EQ(lines.size(), 6U) << all.out();
  EXPECT_TRUE(holds(lines[0], "sim0-1 ::ffff:192.0.2.10 > ::ffff:192.0.2.2 from sim0-1/2: REQ"));
  EXPECT_TRUE(holds(lines[1], "=> delivered to sim0-1/2"));
  EXPECT_TRUE(holds(lines[3], "=> dropped, gid_not_owned: the client has not registered"));
  EXPECT_TRUE(holds(lines[4], "=> answered: no guest owns this GID"));
}

TEST_F(Operator, TsharkDecodesACaptureOfFabricAndGuestToGuestTraffic) {
  GuestLink guest = daemon.guest(gid("192.0.2.10"));
  GuestLink left = daemon.guest(gid("2001:db8::a")), right = daemon.guest(gid("2001:db8::b"));
  Child capture(command({"capture", path("cm.pcap")}));
  capture.await_output("listening");
  connect_out(guest, 7);
  End active{.gid = gid("2001:db8::a"), .id = 0x21, .peer_gid = gid("2001:db8::b")};
  End passive{.gid = gid("2001:db8::b"), .id = 0x22};
  establish(left, active, right, passive);
  disconnect(right, passive, left, active);
  ASSERT_EQ(capture.end(SIGTERM), 0);
  EXPECT_TRUE(holds(capture.err(), "8 MADs captured, 0 missed"));

  Words tshark{"tshark", "-n",     "-r", path("cm.pcap"), "-o", "ip.check_checksum:TRUE",
               "-T",     "fields", "-E", "separator=,"};
  for (const char* field : {"ip.addr", "ipv6.addr", "_ws.col.Info", "infiniband.cm.req.localqpn",
                            "ip.checksum.status", "_ws.malformed"})
    tshark.insert(tshark.end(), {"-e", field});
  EXPECT_EQ(output_of(tshark),
            "192.0.2.10,192.0.2.2,,CM: ConnectRequest,0x000007,1,\n"
            "192.0.2.2,192.0.2.10,,CM: ConnectReply,,1,\n"
            "192.0.2.10,192.0.2.2,,CM: ReadyToUse,,1,\n"
            ",2001:db8::a,2001:db8::b,CM: ConnectRequest,0x000021,,\n"
            ",2001:db8::b,2001:db8::a,CM: ConnectReply,,,\n"
            ",2001:db8::a,2001:db8::b,CM: ReadyToUse,,,\n"
            ",2001:db8::b,2001:db8::a,CM: DisconnectRequest,,,\n"
            ",2001:db8::a,2001:db8::b,CM: DisconnectReply,,,\n");
  expect_failure({"capture", path("no/such/file")}, 1, "cannot write");
  expect_failure({"capture", "/dev/full"}, 1, "could not be written");
}

TEST_F(Operator, SeveralDaemonsAreShownTogetherAndASilentOneHidesNoOther) {
  Child second(
      {madmuxd_path(), "--simulate", "-d", "sim1", "-s", path("mux"), "--runtime-dir", daemon.runtime_dir()});
  second.await_output(" ready\n");
  const GuestLink here = daemon.guest(gid("192.0.2.10"));
  GuestLink there(path("mux-sim1-1"));
  ASSERT_EQ(there.register_gid(gid("192.0.2.11")), FrameError::Ok);

  EXPECT_EQ(json("map(.id)", {"clients"}), R"(["sim0-1/2","sim1-1/2"])");
  expect_valid_metrics(text({"metrics"}));
  expect_failure({"kick", "2"}, 2, "several daemons");
  text({"kick", "sim1-1/2"});
  EXPECT_EQ(json("map(.guests)", {"status"}), "[1,0]");
  EXPECT_EQ(json("map(.port)", {"ports", "--daemon", "sim1-1"}), R"(["sim1-1"])");

  second.signal(SIGSTOP);
  const Outcome partial = ctl({"status", "--json", "--timeout", "3"});
  EXPECT_EQ(partial.status, 1);
  EXPECT_TRUE(holds(partial.err, "sim1-1.ctl gave no answer"));
  EXPECT_EQ(jq("map(.daemon)", partial.out), R"(["sim0-1"])");

  second.end(SIGKILL);
  EXPECT_EQ(json("map(.daemon)", {"status"}), R"(["sim0-1"])");
}

TEST_F(Operator, WithTheDaemonDownOnlyDoctorWorks) {
  Child trace(command({"trace"}));
  trace.await_output("listening");
  daemon.stop(SIGKILL);
  EXPECT_EQ(trace.wait(), 1);
  EXPECT_TRUE(holds(trace.err(), "went away"));

  expect_failure({"connections"}, 3, "no daemon is running");
  expect_failure({"capture", path("cm.pcap")}, 3, "no daemon is running");
  EXPECT_FALSE(std::filesystem::exists(path("cm.pcap")));

  const Outcome doctor = ctl({"doctor", "--json"});
  EXPECT_EQ(doctor.status, 1);
  EXPECT_EQ(jq(R"(.[] | select(.check == "daemon") | [.level, .fix])", doctor.out),
            R"(["problem","systemctl start madmuxd"])");
  EXPECT_EQ(jq(R"(all(.level == "ok" or .fix != null))", doctor.out), "true");
}

TEST_F(Operator, MistakesOnTheCommandLineAreNamed) {
  expect_failure({}, 2, "no command given");
  expect_failure({"connections", "--state", "up"}, 2, "give one of: req_sent");
  expect_failure({"connections", "--gid", "192.0.2"}, 2, "is not a GID");
  expect_failure({"connections", "--pid", "0"}, 2, "--pid");
  expect_failure({"connections", "--servce=7"}, 2, "there is no option --servce; did you mean --service?");
  expect_failure({"doctor", "web", "db"}, 2, "at most one name");
  expect_failure({"stats", "--gid", "::1"}, 2, "stats does not take --gid");
  expect_failure({"kick", "sim0-1/"}, 2, "is not an ID");
  expect_failure({"kick"}, 2, "kick takes either");
  expect_failure({"kick", "2", "--pid", "1"}, 2, "kick takes either");
  expect_failure({"conections"}, 2, "did you mean connections?");
  expect_failure({"help", "xyzzy"}, 2, "madmuxctl help lists them");
  expect_failure({"sessions", "--state", "up"}, 2, "give one of: connecting");
  expect_failure({"clients", "--state", "connected away"}, 2, "give one of: connected away");
  expect_failure({"listeners", "--service", "tcp:65536"}, 2, "is not a service");
  expect_failure({"clients", "-o", "id,colour"}, 2, "no column 'colour'; choose from: ID KIND");
  expect_failure({"clients", "--reverse"}, 2, "needs --sort");
  expect_failure({"doctor", "--gid", "192.0.2.0/24"}, 2, "no prefix");
}

TEST_F(Operator, HelpNamesTheCommandsAndWhatEachTakes) {
  EXPECT_TRUE(holds(text({"help"}), "reload"));
  const std::string help = text({"help", "listeners"});
  EXPECT_EQ(help, text({"listeners", "--help"}));
  EXPECT_TRUE(holds(help, "--service SERVICE"));
  EXPECT_TRUE(holds(help, "Columns: ID SERVICE"));
  EXPECT_FALSE(holds(help, "--state"));
}

}  // namespace
}  // namespace madmux::test
