// How clients are named, and that no ID names two things.

#include "tests/control/operator.hpp"
#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

TEST_F(Operator, AnIdFromOneTableEndsNothingOfAnother) {
  std::vector<GuestLink> guests;
  for (int host = 10; host < 16; ++host) guests.push_back(daemon.guest(gid(fmt::format("192.0.2.{}", host))));
  connect_out(guests.front(), 7);
  Program program(daemon);
  program.listen();
  program.listen(kHost, nullptr, 0, MADMUX_PS_UDP);
  const madmux_conn_params params = conn();
  madmux_id channel = 0;
  must(madmux_session_connect(program, program.resolve(kPeer), &params, 1, &channel));
  expect(daemon.wire(), Kind::Req);

  size_t tried = 0;
  for (const std::string kind : {"client", "connection", "listener", "session"}) {
    for (const std::string& id : lines_of(json(".[].id", {kind + "s"}))) {
      for (const std::string& form : {id, id.substr(id.find('/') + 1)}) {
        if (kind != "client") expect_failure({"kick", form}, 1, "is the ID of a " + kind);
        if (kind != "connection") expect_failure({"disconnect", form}, 1, "is the ID of a " + kind);
      }
      ++tried;
    }
  }
  EXPECT_EQ(tried, 12U);
  EXPECT_EQ(json(".[] | [.clients, .connections]", {"status"}), "[7,2]");
  EXPECT_EQ(json(".[].session | values", {"connections"}), json(".[].id", {"sessions"}));
}

TEST_F(Operator, AProgramsConnectionsAreNotItsListeners) {
  Program program(daemon);
  program.listen();
  program.resolve(kPeer);
  EXPECT_EQ(json(".[] | [.connections, .ids]", {"clients"}), "[0,2]");
  program.connect_to(kPeer);
  EXPECT_EQ(json(".[] | [.connections, .ids]", {"clients"}), "[1,3]");
}

TEST_F(Operator, KickTakesANameAPidOrAnAddressAndSaysWhatItEnded) {
  const Vm web(daemon, "web", {"192.0.2.20", "2001:db8::20"}), web2(daemon, "web2", {"192.0.2.21"}),
      db(daemon, "guest=db,debug-threads=on", {"192.0.2.22"}), mail(daemon, "mail", {"192.0.2.23"});
  expect_failure({"kick", "we"}, 1, "no client is named we");
  expect_failure({"kick", "web*"}, 1, "that fits 3 clients");
  expect_failure({"kick", "--gid", "192.0.2.0/24"}, 1, "that fits 4 clients");
  expect_failure({"kick", "192.0.2.0/24"}, 2, "is a prefix, and no ID");
  expect_failure({"kick", "s1"}, 1, "For a VM of that name, give --name");
  expect_failure({"kick", "192.0.2.99"}, 1, "no client has that address");
  expect_failure({"kick", std::to_string(db.pid())}, 1, "for a process give --pid");

  EXPECT_EQ(text({"kick", "web"}),
            fmt::format("kicked guest sim0-1/2 (web, pid {0}) at 192.0.2.20, with 0 connections\n"
                        "kicked guest sim0-1/3 (web, pid {0}) at 2001:db8::20, with 0 connections\n",
                        web.pid()));
  EXPECT_TRUE(holds(text({"kick", "--pid", std::to_string(db.pid())}), "(db, pid"));
  EXPECT_TRUE(holds(text({"kick", "192.0.2.23"}), "(mail, pid"));
  EXPECT_EQ(json("map(.name)", {"clients"}), R"(["web2"])");
}

TEST_F(Operator, ANumberThatFitsTwoClientsKicksNeither) {
  const Vm first(daemon, "3", {"192.0.2.20"}), second(daemon, "other", {"192.0.2.21"});
  expect_failure({"kick", "3"}, 1, "3 may mean guest sim0-1/3 (other");
  EXPECT_TRUE(holds(text({"kick", "--name", "3"}), "kicked guest sim0-1/2"));
}

TEST_F(Operator, ListingsAndTracesAreFilteredByNameServiceAndPrefix) {
  const Vm web(daemon, "web", {"192.0.2.20"}), db(daemon, "db", {"192.0.2.130"});
  Program program(daemon);
  program.listen();
  program.listen(kHost, nullptr, 0, MADMUX_PS_UDP);
  Child trace(command({"trace", "--name", "db", "--count", "1"}));
  Child by_pid(command({"trace", "--pid", std::to_string(db.pid()), "--count", "1"}));
  trace.await_output("listening");
  by_pid.await_output("listening");
  End to_web = caller(1, kPeer, "192.0.2.20"), to_db = caller(2, kPeer, "192.0.2.130");
  to_db.service_id = ip_service_id(PortSpace::Tcp, 5432);
  send(daemon.wire(), to_web, Kind::Req);
  send(daemon.wire(), to_db, Kind::Req);
  EXPECT_EQ(trace.wait(), 0);
  EXPECT_TRUE(holds(trace.out(), "tcp:5432"));
  EXPECT_EQ(by_pid.wait(), 0);
  EXPECT_TRUE(holds(by_pid.out(), "tcp:5432"));

  const auto names = [&](const char* option, const char* value) {
    return json("map(.name)", {"connections", option, value});
  };
  EXPECT_EQ(names("--name", "w*"), R"(["web"])");
  EXPECT_EQ(names("--service", "5432"), R"(["db"])");
  EXPECT_EQ(names("--service", "TCP:7000"), R"(["web"])");
  EXPECT_EQ(names("--service", "udp:7000"), "[]");
  EXPECT_EQ(names("--gid", "192.0.2.128/25"), R"(["db"])");
  EXPECT_EQ(names("--state", "REQ_RECEIVED"), R"(["web","db"])");
  EXPECT_EQ(json("map(.service)", {"listeners", "--service", "7000"}), R"(["tcp:7000","udp:7000"])");
  EXPECT_EQ(json("map(.service)", {"listeners", "--service", "0x1111b58"}), R"(["udp:7000"])");
  EXPECT_EQ(json("length", {"listeners", "--name", "web"}), "0");
  EXPECT_TRUE(holds(ctl({"connections", "--name", "mail"}).err, "no client is named mail"));
  expect_failure({"trace", "--name", "mail"}, 1, "no client is named mail");
}

TEST_F(Operator, ANameWithMoreClientsThanOneRequestHoldsListsEachOnce) {
  Words addresses;
  for (int host = 1; host <= 200; ++host) addresses.push_back(fmt::format("198.51.100.{}", host));
  const Vm many(daemon, "many", addresses), other(daemon, "other", {"192.0.2.20"});
  EXPECT_EQ(json("map(.id) | [length, (unique | length)]", {"clients", "--name", "many"}), "[200,200]");
}

}  // namespace
}  // namespace madmux::test
