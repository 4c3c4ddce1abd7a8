// reload and config, and the daemon's settings as an operator meets them.

#include "src/base/unix_socket.hpp"
#include "tests/control/operator.hpp"
#include "tests/library/program.hpp"
#include "tests/unit/fake_sysfs.hpp"

namespace madmux::test {
namespace {

TEST_F(Operator, ReloadSaysWhatChangedOrWhyNothingDid) {
  expect_failure({"reload"}, 1, "it was started without --config");
  configure("{}");
  const auto reload = [&](const std::string& config) {
    daemon.dir().write("madmux.json", config);
    return text({"reload"});
  };
  EXPECT_EQ(reload("{ }"),
            "sim0-1: nothing changed: " + daemon.config_file() + " has the settings in force\n");
  EXPECT_EQ(reload(R"({"ports": ["other"]})"),
            "sim0-1: nothing changed\nsim0-1: the daemon's command line overrides the file's ports\n");
  EXPECT_EQ(reload(R"({"limits": {"clients": 5}, "policy": [{"gid_prefixes": ["192.0.2.0/25"]}]})"),
            "sim0-1: changed limits.clients: 16384 -> 5\n"
            "sim0-1: changed policy: none -> [{\"gid_prefixes\":[\"192.0.2.0/25\"]}]\n");
  EXPECT_EQ(daemon.guest().register_gid(gid("192.0.2.200")), FrameError::Access) << "it is in force at once";

  daemon.dir().write("madmux.json", R"({"limits": {"clints": 6}})");
  expect_failure({"reload"}, 1,
                 "the old settings stay in force: " + daemon.config_file() + ":1:13: unknown key");
  EXPECT_EQ(json(".[] | [.settings.limits.clients, .mistake != null]", {"config"}), "[5,true]");
}

TEST_F(Operator, ConfigPrintsAFileThatGivesTheSameSettings) {
  configure(R"({"manage_addresses": ["fe80::/64", {"prefix": "192.0.2.0/24", "netdev": "br0"}],
                "roce": [{"ports": ["sim*", "x:2"], "default_tos": 106}, {"default_version": 1}],
                "sockets": {"control": {"mode": "0640"}}, "return_timeout_seconds": 7,
                "policy": [{"users": [61001], "groups": [62001], "max_clients": 3}, {"max_connections": 9}]})");
  const std::string printed = text({"config"});
  for (const char* part : {"\"netdev\": \"br0\"", "\"x:2\"", "\"0640\"", "\"max_connections\": 9", "61001"})
    EXPECT_TRUE(holds(printed, part));
  daemon.dir().write("madmux.json", printed);
  EXPECT_TRUE(holds(text({"reload"}), "has the settings in force"));
}

TEST_F(Operator, PortsAreNamedByPatternOrAsTheyAreShown) {
  const FakeSysfs sysfs("mlx5_0");
  const auto add_device = [&](const std::string& name) {
    const std::string devices = sysfs.path() + "/class/infiniband/";
    std::filesystem::create_directory_symlink(devices + "mlx5_0", devices + name);
  };
  add_device("rxe0");
  add_device("rxe1");
  const auto write = [&](const std::string& ports, const std::string& prefix) {
    daemon.dir().write(
        "site.json",
        fmt::format(
            R"({{"simulate": true, "simulated_sysfs": "{}", "ports": [{}], "sockets": {{"prefix": "{}"}}}})",
            sysfs.path(), ports, path(prefix)));
  };
  const auto served = [&] { return json("map(.port) | sort", {"ports", "--daemon", "site"}); };
  write(R"("mlx5_*", "rxe1-1", "hfi?")", "site");
  Child site({madmuxd_path(), "--config", path("site.json"), "--runtime-dir", daemon.runtime_dir()});
  site.await_output(" ready\n");
  EXPECT_EQ(served(), R"(["mlx5_0-1","rxe1-1"])");
  const std::string complaint = R"("hfi?" matches no device's port; this host has mlx5_0:1, rxe0:1, rxe1:1)";
  for (const std::string& told : {site.err(), text({"doctor"}), text({"reload", "--daemon", "site"}),
                                  output_of({madmuxd_path(), "--check-config", path("site.json")})})
    EXPECT_TRUE(holds(told, complaint));

  add_device("hfi1");
  site.await_output("hfi1-1: serving");
  EXPECT_FALSE(holds(text({"doctor"}), "matches no device"));
  write(R"("mlx5_*")", "moved");
  EXPECT_TRUE(holds(text({"reload", "--daemon", "site"}), "only a restart can change the socket prefix"));
  EXPECT_TRUE(eventually([&] { return served() == R"(["mlx5_0-1"])"; }));
  EXPECT_EQ(site.end(SIGTERM), 0) << site.err();
}

TEST_F(Operator, ASocketPathThatIsTooLongIsReportedAtItsOwnLine) {
  const std::string long_name(110, 'x');
  for (const std::string& config :
       {"{\"all_devices\": true,\n\n\"sockets\": {\"prefix\": \"/" + long_name + "\"}}",
        "{\"ports\": [\n\"a\",\n\"" + long_name + "\"]}",
        "{\"ports\": [\"a\"],\n\n\"runtime_dir\": \"/" + long_name + "\"}"}) {
    daemon.dir().write("long.json", config);
    const Outcome checked =
        run({"env", "-u", "MADMUX_RUNTIME_DIR", madmuxd_path(), "--check-config", path("long.json")});
    EXPECT_EQ(checked.status, 78);
    EXPECT_TRUE(holds(checked.err, "long.json:3:"));
    EXPECT_TRUE(holds(checked.err, "too long"));
  }
}

TEST_F(Operator, EachDeletedSocketIsMadeAgain) {
  GuestLink guest = daemon.guest(gid("192.0.2.10"));
  for (const auto& socket : {std::pair{daemon.guest_socket(), SOCK_STREAM},
                             {daemon.runtime_file("ctl"), SOCK_STREAM},
                             {daemon.runtime_file("cm"), SOCK_SEQPACKET}}) {
    std::filesystem::remove(socket.first);
    EXPECT_TRUE(eventually([&] { return static_cast<bool>(connect_unix(socket.first, socket.second)); }))
        << socket.first;
  }
  EXPECT_EQ(daemon.guest().register_gid(gid("192.0.2.11")), FrameError::Ok);
  connect_out(guest, 7);
  EXPECT_EQ(json("map(.problem)", {"ports"}), "[null]");
}

TEST_F(Operator, AUserWhomAReloadShutsOutIsToldSo) {
  configure("{}");
  GuestLink guest = daemon.guest(gid(kGuest));
  Program program(daemon);
  program.listen();
  daemon.dir().write("madmux.json", R"({"policy": [{"max_clients": 0}]})");
  text({"reload"});

  EXPECT_EQ(program.bind(program.create(), kHost, kPort + 1), MADMUX_E_DENIED);
  EXPECT_EQ(guest.send(End{.gid = gid(kGuest), .id = 1, .peer_gid = gid(kPeer)}.make(Kind::Req)),
            FrameError::Access);
  End incoming = caller(2);
  send(daemon.wire(), incoming, Kind::Req);
  expect(daemon.wire(), Kind::Rej);
  EXPECT_EQ(json(".[] | [.refused.user_forbidden, .refused.connection_limit + .dropped.connection_limit]",
                 {"stats"}),
            "[3,0]");
}

}  // namespace
}  // namespace madmux::test
