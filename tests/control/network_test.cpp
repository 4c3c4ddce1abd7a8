// A simulated port with an adapter's GID table, as the daemon follows it and as the operator sees it.
#include <thread>

#include "tests/control/operator.hpp"
#include "tests/unit/fake_sysfs.hpp"

namespace madmux::test {
namespace {

class Adapter : public Operator {
 protected:
  void SetUp() override {
    daemon.options().config =
        fmt::format(R"({{"simulated_sysfs": "{}", "roce": [{{"default_tos": 106}}]}})", sysfs.path());
    daemon.restart();
  }

  // The daemon reads sysfs each second.
  void await_ports(const std::string& filter, const std::string& expected) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (json(filter, {"ports"}) != expected && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    EXPECT_EQ(json(filter, {"ports"}), expected);
  }
  std::string findings(const std::string& check) const {
    return jq(fmt::format(R"(.[] | select(.check == "{}") | .level + " " + .text + " " + .fix)", check),
              ctl({"doctor", "--json"}).out);
  }

  FakeSysfs sysfs{"sim0"};
};

TEST_F(Adapter, DoctorSaysWhatAGuestsPeersMustSet) {
  EXPECT_EQ(json(".[0].gids[5] | [.index, .roce_version, .netdev]", {"ports"}), R"([5,2,"bond0.100"])");
  EXPECT_TRUE(holds(findings("roce_version"), "note sim0-1 has RoCE v1 and v2"));

  sysfs.set_pair(8, "192.0.2.10", "bond0");
  sysfs.set_gid(10, "192.0.2.11", 2, "bond0");
  sysfs.set_gid(11, "192.0.2.11", 1, "bond0");
  const GuestLink usual = daemon.guest(gid("192.0.2.10")), reversed = daemon.guest(gid("192.0.2.11"));
  await_ports(".[0].gids | length", "12");
  const std::string told = findings("roce_version");
  EXPECT_TRUE(holds(
      told, "warning sim0-1 has RoCE v1 and v2, and QEMU sends guests' data as v1, as from 192.0.2.10"));
  EXPECT_TRUE(holds(told, "echo 'IB/RoCE v1' >/sys/kernel/config/rdma_cm/DEVICE/ports/1/default_roce_mode"));
  EXPECT_TRUE(holds(told, "warning on sim0-1, 192.0.2.11 of client"));
  EXPECT_TRUE(holds(told, "To see the order: madmuxctl --json ports --runtime-dir " + daemon.runtime_dir()));
  EXPECT_TRUE(holds(findings("gid_table"), "problem the GID table of sim0-1 is full"));
}

// Soft-RoCE has no v1, so this is as near as a test gets to the other host.
TEST_F(Adapter, DoctorsCommandMakesV1TheDefault) {
  const std::string settings = "kernel/config/rdma_cm/sim0/ports/1/";
  sysfs.write(settings + "default_roce_tos", "32\n");
  sysfs.write(settings + "default_roce_mode", "RoCE v2\n");
  await_ports(".[0] | [.default_tos, .default_roce_version]", "[32,2]");
  const std::string fix =
      jq(fmt::format(
             R"(.[] | select(.check == "roce_version").fix | gsub("DEVICE"; "sim0") | gsub("/sys"; "{}"))",
             sysfs.path()),
         ctl({"doctor", "--json"}).out);
  output_of({"sh", "-c", fix});
  await_ports(".[0].default_roce_version", "1");
}

TEST(InfiniBand, DoctorTellsADisabledPortFromOneWithoutCableOrSubnetManager) {
  const FakeSysfs sysfs;
  const Words on_the_fake{
      "unshare",   "--map-root-user", "--mount", "sh", "-c", R"(mount --bind "$0" /sys && exec "$@")",
      sysfs.path()};
  const auto run_there = [&](Words argv) {
    argv.insert(argv.begin(), on_the_fake.begin(), on_the_fake.end());
    return run(argv);
  };
  if (run_there({"true"}).status != 0) GTEST_SKIP() << "it needs a mount namespace";
  sysfs.set("link_layer", "InfiniBand");
  sysfs.set("lid", "0x0");
  sysfs.set("lid_mask_count", "0");
  sysfs.write("madmuxd.json", R"({"all_devices": true})");
  for (const auto& [state, physical, command] :
       {std::array{"1: DOWN", "3: Disabled", "$ ibportstate -C hca -P 1 -D 0 1 enable\n"},
        std::array{"1: DOWN", "2: Polling", "$ ibstat hca 1\n"},
        std::array{"2: INIT", "5: LinkUp", "$ systemctl start opensm\n"}}) {
    sysfs.set("state", state);
    sysfs.set("phys_state", physical);
    EXPECT_TRUE(holds(
        run_there({MADMUXCTL_PATH, "doctor", "--runtime-dir", sysfs.path(), "--config", "/sys/madmuxd.json"})
            .out,
        command));
  }
}

TEST_F(Adapter, AFailedReadChangesNothingAndIsTriedAgain) {
  std::filesystem::remove(sysfs.path_of("gid_attrs/types/3"));
  daemon.await_log("gid_attrs/types/3: No such file or directory");
  EXPECT_EQ(json(".[0] | [(.gids | length), .gids[3].roce_version, .default_tos]", {"ports"}), "[8,2,106]");

  sysfs.write("kernel/config/rdma_cm/sim0/ports/1/default_roce_tos", "32\n");
  sysfs.write("kernel/config/rdma_cm/sim0/ports/1/default_roce_mode", "IB/RoCE v1\n");
  sysfs.set("gid_attrs/types/3", "RoCE v2");
  await_ports(".[0] | [.default_tos, .default_roce_version]", "[32,1]");
}

}  // namespace
}  // namespace madmux::test
