#include <fmt/ranges.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>

#include <filesystem>
#include <set>

#include "src/base/text.hpp"
#include "src/config/port_choice.hpp"
#include "src/config/summary.hpp"
#include "src/control/filter.hpp"
#include "src/fabric/address_placement.hpp"
#include "src/fabric/gid_table.hpp"
#include "tools/ctl/doctor.hpp"
#include "tools/ctl/processes.hpp"

namespace madmux::ctl {
namespace {

constexpr const char* kUmadClass = "/sys/class/infiniband_mad";
constexpr const char* kServiceUser = "madmux";
constexpr const char* kApplyUdevRules = "udevadm trigger --action=add --subsystem-match=infiniband_mad";

bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }
std::string attribute(const std::string& path) { return read_small_file(path).value_or(""); }

std::vector<std::filesystem::path> entries_of(const std::string& directory) {
  std::vector<std::filesystem::path> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

// Those that use `module` come first, in an order in which they can be unloaded.
void add_with_users(const std::string& module, std::vector<std::string>& order) {
  if (std::find(order.begin(), order.end(), module) != order.end()) return;
  for (const auto& user : entries_of("/sys/module/" + module + "/holders"))
    add_with_users(user.filename(), order);
  order.push_back(module);
}

bool may_read_and_write(const passwd& user, const struct stat& file) {
  std::array<gid_t, 256> groups{};
  int count = groups.size();
  ::getgrouplist(user.pw_name, user.pw_gid, groups.data(), &count);
  auto* end = groups.begin() + std::min<size_t>(count, groups.size());
  const bool in_group = std::find(groups.begin(), end, file.st_gid) != end;
  const unsigned shift = file.st_uid == user.pw_uid ? 6 : in_group ? 3 : 0;
  return (file.st_mode >> shift & 06) == 06;
}

class PortExam {
 public:
  PortExam(PortInfo info, const ServedPort* served, Findings& findings)
      : info_(std::move(info)),
        directory_(port_directory(info_.device, info_.number)),
        served_(served),
        findings_(findings) {}

  void link(Level level) {
    if (info_.active) return add(Level::Ok, "port_state", info_.name() + " is active");
    const std::string state = attribute(directory_ + "/state");
    const std::string text = fmt::format("{} is not active: its state is {}", info_.name(), state);
    if (info_.link_layer == LinkLayer::Ethernet)
      return add(level, "port_state", text + "; its netdev is down or has no carrier",
                 "ip link set " + netdev() + " up");
    const std::string device = shell_word(info_.device);
    if (attribute(directory_ + "/phys_state").starts_with("3:")) {
      return add(level, "port_state", text + "; it has been disabled",
                 fmt::format("ibportstate -C {0} -P {1} -D 0 {1} enable", device, info_.number));
    }
    if (state.starts_with("1:")) {
      return add(level, "port_state", text + "; it has no link, so check the cable and the switch",
                 fmt::format("ibstat {} {}", device, info_.number));
    }
    add(level, "port_state", text + "; no subnet manager has set it up", "systemctl start opensm");
  }

  void access() {
    const std::string node = umad_node();
    if (node.empty() || is_open()) return;
    struct stat status {};
    if (::stat(node.c_str(), &status) != 0) {
      // Only the kernel makes such nodes, and only once. udev gives them their owners.
      std::string numbers = attribute(kUmadClass + node.substr(node.rfind('/')) + "/dev");
      std::ranges::replace(numbers, ':', ' ');
      return add(Level::Problem, "umad_access",
                 fmt::format("{}, the umad device of {}, is missing", node, info_.name()),
                 fmt::format("mkdir -p /dev/infiniband && mknod -m 600 {} c {} && {}", node, numbers,
                             kApplyUdevRules));
    }
    if (const passwd* user = ::getpwnam(kServiceUser); user && !may_read_and_write(*user, status)) {
      add(Level::Problem, "umad_access",
          fmt::format("the service's user, {}, may not open {}", kServiceUser, node),
          fmt::format("udevadm control --reload && {}", kApplyUdevRules));
    } else if (!user && ::access(node.c_str(), R_OK | W_OK) != 0) {
      add(Level::Problem, "umad_access", fmt::format("uid {} may not open {}", ::getuid(), node),
          fmt::format("sudo setfacl -m u:{}:rw {}", ::getuid(), node));
    } else {
      add(Level::Ok, "umad_access", fmt::format("{} may open {}", user ? kServiceUser : "this user", node));
    }
  }

  // ib_cm shows counters for the ports that it has attached to; before Linux 5.14, in a class of its own.
  bool is_held_by_ib_cm() const {
    return exists(directory_ + "/cm_tx_msgs") || exists("/sys/class/infiniband_cm/" + info_.device);
  }

  void in_use_by_kernel(const Options& options) {
    add(Level::Note, "cm_class",
        fmt::format("{} is the kernel CM's, which suits every program. Only guests need madmuxd to hold it",
                    info_.name()),
        ctl_command(options, "doctor --port " + shell_word(info_.name())));
  }

  void kernel_users() {
    std::string loaded;
    for (const char* module : {"rpcrdma", "nvme_rdma", "nvmet_rdma", "ib_iser", "ib_isert", "ib_srp",
                               "ib_srpt", "rds_rdma", "9pnet_rdma", "rtrs_core", "ko2iblnd"}) {
      if (exists(fmt::format("/sys/module/{}/initstate", module)))
        loaded.append(loaded.empty() ? "" : ", ") += module;
    }
    add(Level::Note, "kernel_cm",
        fmt::format(
            "{} madmuxd serves {}, {} on it{}. To leave it to them, list only other devices in \"ports\"",
            is_open() ? "while" : "once", info_.name(), kKernelCmLoss,
            loaded.empty() ? "" : " (loaded here: " + loaded + ")"),
        "madmuxctl listeners");
  }

  // A port that no daemon is known to want. Nothing of it is a fault, and nothing is to be unloaded for it.
  void left_alone(const HostPlan& plan) {
    add(Level::Ok, "cm_class",
        fmt::format("{} {}", info_.name(),
                    is_held_by_ib_cm() || info_.is_iwarp ? "is left to the kernel's CM"
                    : plan.has_silent_daemon             ? "may be a silent daemon's"
                                                         : "is not among the daemon's ports"));
    for (const Gid& gid : plan.addresses) {
      if (!info_.lists(gid)) continue;
      add(Level::Note, "address_on_host",
          fmt::format("{} is an address of {}, where no client of madmuxd is reached; --kernel-cm serves "
                      "programs there",
                      gid.to_ip_string(), info_.name()),
          "madmuxctl listeners");
    }
  }

  void cm_class(bool daemon_uses_ib_cm) {
    const std::string subject = "the CM class of " + info_.name();
    if (is_open())
      return add(Level::Ok, "cm_class", fmt::format("daemon {} holds {}", served_->daemon, subject));
    if (is_held_by_ib_cm()) {
      std::vector<std::string> modules;
      add_with_users("ib_cm", modules);
      const std::string unload = fmt::format("rmmod {}", fmt::join(modules, " "));
      return add(Level::Problem, "cm_class",
                 fmt::format("ib_cm holds {}. If madmuxd is to serve that port, unload it, which ends the "
                             "kernel's RDMA connections on every device; "
                             "load it again once madmuxd runs, and it serves the other devices",
                             subject),
                 daemon_uses_ib_cm
                     ? fmt::format("systemctl stop madmuxd; {}; systemctl start madmuxd", unload)
                     : unload);
    }
    const std::string node = umad_node();
    std::set<pid_t> users;
    const bool saw_all = for_each_open_file([&](pid_t pid, int, std::string_view target) {
      if (target == node) users.insert(pid);
    });
    for (const pid_t pid : users) {
      const std::string command = command_of(pid);
      const bool multiplexer = command == "rdmacm-mux" || command == "madmuxd";
      add(multiplexer ? Level::Problem : Level::Note, "cm_class",
          fmt::format("{} (pid {}) has {} open, and {} {}", command, pid, node,
                      multiplexer ? "so holds" : "may hold", subject),
          multiplexer ? fmt::format("kill {}", pid) : fmt::format("ps -f {}", pid));
    }
    if (users.empty())
      add(Level::Ok, "cm_class",
          subject + (saw_all ? " is free" : " is not held by ib_cm or a process of this user"));
  }

  void gid(const Gid& gid, const std::string& whose) {
    const std::string subject = fmt::format("GID {}{}", gid.to_string(), whose.empty() ? "" : " of " + whose);
    if (info_.lists(gid))
      return add(Level::Ok, "guest_gid", fmt::format("{} is on {}", subject, info_.name()));
    const Level level = whose.empty() ? Level::Note : Level::Problem;
    const std::string text =
        fmt::format("{} is missing on {}, so {} only clients of this host", subject, info_.name(),
                    whose.empty() ? "a guest with it would reach" : "it reaches");
    if (info_.link_layer == LinkLayer::InfiniBand) {
      return add(level, "guest_gid", text + "; only the subnet manager can give the port another GUID",
                 "ibv_devinfo -v -d " + shell_word(info_.device));
    }
    if (info_.gid_table_is_full())
      return add(level, "guest_gid", text + "; the port's GID table is full, so remove an address",
                 "ip -brief address");
    add(level, "guest_gid", text + "; --manage-addresses adds such addresses by itself",
        fmt::format("ip address add {}/{} dev {}{}", gid.to_ip_string(), gid.is_ipv4() ? 32 : 128,
                    netdev_for(gid), gid.is_ipv4() ? "" : " nodad"));
  }

 private:
  void add(Level level, const char* check, std::string text, std::string fix = {}) {
    findings_.push_back({level, check, std::move(text), std::move(fix)});
  }

  bool is_open() const { return served_ && served_->open; }

  std::string netdev_for(const Gid& gid) const {
    const auto netdevs = Netdevs::read();
    const Netdev* base = netdevs && !info_.gids.empty() ? netdevs->find(info_.gids.front().netdev) : nullptr;
    return base ? shell_word(*AddressPlacement(*netdevs, *base, {}, {}).place({gid}).front()) : netdev();
  }

  // A port whose netdev is down may have no GID that names it.
  std::string netdev() const {
    const std::string device = fmt::format("{}/{}", kSysfsDevices, info_.device);
    if (!info_.gids.empty() && !info_.gids.front().netdev.empty())
      return shell_word(info_.gids.front().netdev);
    if (const std::string parent = attribute(device + "/parent"); !parent.empty()) return shell_word(parent);
    for (const auto& path : entries_of(device + "/device/net")) {
      if (attribute(path / "dev_port") == std::to_string(info_.number - 1))
        return shell_word(path.filename().string());
    }
    return "NETDEV";
  }

  std::string umad_node() const {
    for (const UmadNode& node : list_umad_nodes().value_or(std::vector<UmadNode>{})) {
      if (node.device == info_.device && node.port == info_.number)
        return fmt::format("/dev/infiniband/umad{}", node.number);
    }
    return {};
  }

  PortInfo info_;
  std::string directory_;
  const ServedPort* served_;
  Findings& findings_;
};

// The one with the most addresses, as the likeliest to be cabled.
std::string netdev_for_soft_roce() {
  const Netdevs netdevs = Netdevs::read().value_or(Netdevs{});
  const Netdev* best = nullptr;
  for (const auto& [index, netdev] : netdevs.all()) {
    if (netdev.mac != 0 && (!best || netdev.addresses.size() > best->addresses.size())) best = &netdev;
  }
  return best ? shell_word(best->name) : "NETDEV";
}

// Without a daemon or a config file to say otherwise, any port may be the one that the operator has in mind.
std::set<std::string> wanted_ports(const HostPlan& plan, const HostPorts& present, Findings& findings) {
  std::set<std::string> names;
  for (const auto& [name, port] : plan.served) names.insert(name);
  if (plan.has_daemon || plan.has_silent_daemon) return names;
  const PortChoice choice = choose_ports(plan.settings.value_or(Settings{.all_devices = true}), present);
  for (const PortName& entry : choice.unmatched)
    findings.push_back({Level::Warning, "port_names", explain_unmatched(entry, present), "rdma link show"});
  for (const auto& [device, number] : present) {
    const PortName name{device, number};
    if (choice.ports.contains(name) || choice.ports.contains({device, 0})) names.insert(name.to_string());
  }
  return names;
}

}  // namespace

void examine_host(const Options& options, const HostPlan& plan, Findings& findings) {
  // To unload ib_cm ends NFS and NVMe-oF, so that is advised only for a port that somebody has named.
  const bool is_guessing = !plan.settings && !plan.has_daemon && options.port.empty();
  const bool holds_none =
      plan.settings ? plan.settings->kernel_cm && plan.settings->ports.empty() && !plan.settings->all_devices
                    : plan.served.empty() && !plan.by_kernel.empty();
  if (exists(std::string(kUmadClass) + "/abi_version")) {
    findings.push_back({Level::Ok, "ib_umad", "ib_umad is loaded"});
  } else if (!holds_none) {
    findings.push_back({Level::Problem, "ib_umad", "ib_umad is not loaded", "modprobe ib_umad"});
  }

  const Filter filter{options.port};
  bool found = false, lost_to_ib_cm = false;
  auto ports = list_mad_ports();
  if (!ports) return findings.push_back({Level::Problem, "devices", ports.error().message, "rdma link show"});
  const std::set<std::string> wanted = wanted_ports(plan, *ports, findings);
  const bool wants_every_port = wanted.size() >= ports->size();
  for (const std::string& device : list_rdma_devices().value_or(std::vector<std::string>{})) {
    if (is_iwarp_device(device)) ports->emplace(device, 1);
  }
  std::vector<std::string> names;
  for (const auto& [device, number] : *ports) {
    const PortInfo named{.device = device, .number = static_cast<uint8_t>(number)};
    names.push_back(named.name());
    if (!filter.admits_port(named)) continue;
    found = true;
    const auto info = read_port_with_gids(device, number);
    if (!info) {
      findings.push_back({Level::Problem, "devices", info.error().message, "rdma link show"});
      continue;
    }
    examine_cm_counters(*info, findings);
    const auto entry = plan.served.find(info->name());
    const ServedPort* port = entry == plan.served.end() ? nullptr : &entry->second;
    PortExam exam(*info, port, findings);
    if (!wanted.contains(info->name())) {
      plan.by_kernel.contains(info->name()) ? exam.link(Level::Warning) : exam.left_alone(plan);
      continue;
    }
    exam.link(Level::Problem);
    if (is_guessing && exam.is_held_by_ib_cm()) {
      exam.in_use_by_kernel(options);
      continue;
    }
    exam.access();
    exam.cm_class(!plan.by_kernel.empty());
    exam.kernel_users();
    lost_to_ib_cm = lost_to_ib_cm || exam.is_held_by_ib_cm();
    for (const Gid& gid : plan.unknown_gids) exam.gid(gid, "");
    if (!port) continue;
    for (const auto& [gid, whose] : port->guest_gids) exam.gid(gid, whose);
  }
  // Keeping ib_cm off for good would take it from the other ports too.
  if (lost_to_ib_cm) examine_boot(options, wants_every_port, findings);
  if (found) return;
  if (!names.empty()) {
    return findings.push_back({Level::Problem, "devices",
                               fmt::format("this host has no port {}; the ports are: {}{}", options.port,
                                           fmt::join(names, ", "), hint_if_ip_port(options.port)),
                               "rdma link show"});
  }
  findings.push_back({Level::Problem, "devices",
                      "this host has no RDMA device; load the adapter's driver, or add Soft-RoCE on a netdev",
                      "modprobe rdma_rxe && rdma link add rxe0 type rxe netdev " + netdev_for_soft_roce()});
}

}  // namespace madmux::ctl
