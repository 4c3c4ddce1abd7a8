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
  EXPECT_TRUE(holds(findings("gid_table"), "problem the GID table of sim0-1 is full"));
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
