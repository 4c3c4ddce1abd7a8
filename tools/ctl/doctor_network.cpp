// What a RoCE port's GID table, as its daemon sees it, says about the network.

#include <fmt/format.h>

#include "tools/ctl/doctor.hpp"

namespace madmux::ctl {
namespace {

// QEMU sends a guest's data from the first entry with its GID, whatever the two ends have agreed.
void examine_versions(const ServedPort& served, const Options& options, Findings& findings) {
  const Record& port = served.row;
  std::set<uint64_t> versions;
  std::map<std::string, uint64_t> first_version;
  for (const Record& entry : port.children("gids")) {
    versions.insert(entry.number("roce_version"));
    first_version.try_emplace(entry.text("gid"), entry.number("roce_version"));
  }
  if (versions.size() < 2) return;

  std::map<uint64_t, std::string> guest_with;
  for (const auto& [gid, whose] : served.guest_gids) {
    if (const auto first = first_version.find(gid.to_string()); first != first_version.end())
      guest_with[first->second] = fmt::format("{} of {}", gid.to_ip_string(), whose);
  }
  const bool has_v1_guest = guest_with.contains(1);
  findings.push_back(
      {has_v1_guest ? Level::Warning : Level::Note, "roce_version",
       fmt::format("{} has RoCE v1 and v2, and QEMU sends guests' data as v1{}. Other hosts connect with v2, "
                   "and then no data moves. On each host that connects to a guest, set \"default_version\": "
                   "1 in \"roce\" if madmuxd holds the port. For the kernel's CM run this; that directory's "
                   "default_roce_tos then counts in place of madmuxd's \"default_tos\":",
                   port.text("port"), has_v1_guest ? ", as from " + guest_with[1] : ""),
       "mkdir -p /sys/kernel/config/rdma_cm/DEVICE && "
       "echo 'IB/RoCE v1' >/sys/kernel/config/rdma_cm/DEVICE/ports/1/default_roce_mode"});
  if (!guest_with.contains(2)) return;
  findings.push_back(
      {Level::Warning, "roce_version",
       fmt::format("on {}, {} has its v2 entry first, so that guest moves no data with those that use v1. "
                   "Remove the address from the host, add it again, and restart the guest. To see the order:",
                   port.text("port"), guest_with[2]),
       ctl_command(options, "--json ports")});
}

void examine_containers(const Record& port, Findings& findings) {
  for (const Record& entry : port.children("gids")) {
    if (!entry.flag("foreign")) continue;
    findings.push_back(
        {Level::Note, "namespace",
         fmt::format("GID {} of {} is on {} of another network namespace, and programs are refused that "
                     "address by this daemon. In their container, librdmacm needs no daemon; for libmadmux, "
                     "run 'madmuxd --kernel-cm' there. Both need a device that no daemon holds",
                     entry.text("gid"), port.text("port"), entry.text("netdev")),
         "lsns --type net"});
    return;
  }
}

}  // namespace

void examine_network(const ServedPort& served, const Options& options, Findings& findings) {
  const Record& port = served.row;
  if (port.text("link_layer") != "ethernet") return;
  if (port.flag("gid_table_full")) {
    findings.push_back({Level::Problem, "gid_table",
                        fmt::format("the GID table of {} is full, so a further address gets no entry; remove "
                                    "addresses from its netdevs, or move guests to another port",
                                    port.text("port")),
                        "ip -brief address"});
  }
  examine_versions(served, options, findings);
  examine_containers(port, findings);
}

}  // namespace madmux::ctl
