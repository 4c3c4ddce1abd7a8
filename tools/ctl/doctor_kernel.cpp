// What doctor says of the kernel's CM, and of its users that are no daemon's clients.

#include <fmt/ranges.h>

#include "tools/ctl/doctor.hpp"
#include "tools/ctl/kernel_ids.hpp"
#include "tools/ctl/processes.hpp"

namespace madmux::ctl {
namespace {

constexpr size_t kUsersShown = 8;

struct KernelUser {
  size_t listeners = 0, connections = 0;
  pid_t pid = 0;
};

// The kernel's CM lets a program listen on a device that it does not serve, and says nothing.
void examine_reach(const Record& listener, Level level, const Options& options, const Survey& survey,
                   Findings& findings) {
  const std::vector<std::string> devices = listener.texts("devices");
  if (!std::ranges::all_of(devices, std::bind_front(&Survey::daemon_holds, &survey))) return;
  findings.push_back({level, "listener",
                      fmt::format("{}, and gets no request, because madmuxd holds {}. {}",
                                  describe_listener(listener), fmt::join(devices, " and "),
                                  listener.has("module") ? "Leave that device out of \"ports\""
                                                         : "Start it with madmux-run"),
                      ctl_command(options, "ports")});
}

}  // namespace

bool Survey::daemon_holds(const std::string& device) const {
  return std::ranges::any_of(ports, [&](const Record& port) {
    return port.text("device") == device && port.text("backend") == "madmux";
  });
}

bool examine_kernel_users(const Options& options, const Daemons& daemons, const Survey& survey,
                          Findings& findings) {
  Options whose;
  whose.pid = options.pid;
  whose.name = options.name;
  const bool is_asked_for = whose.pid || !whose.name.empty();
  std::map<std::string, KernelUser> users;
  const auto user_of = [&](const Record& row) -> KernelUser& {
    const pid_t pid = process_of_client(row);
    KernelUser& user = users[pid != 0 || row.has("module") ? describe_client(row)
                                                           : "a process that the kernel does not name"];
    user.pid = pid;
    return user;
  };
  const auto on_listener = [&](const Record& row) {
    if (row.text("state") != "listening") return void(user_of(row));
    ++user_of(row).listeners;
    examine_reach(row, is_asked_for ? Level::Problem : Level::Warning, options, survey, findings);
  };
  const auto listed = each_kernel_id("listeners", whose, daemons, on_listener).and_then([&] {
    return each_kernel_id("connections", whose, daemons,
                          [&](const Record& row) { ++user_of(row).connections; });
  });
  if (!listed)
    findings.push_back({Level::Warning, "kernel_users", listed.error().message, "rdma resource show cm_id"});

  size_t shown = 0;
  for (const auto& [who, user] : users) {
    if (user.pid != 0 && is_stopped(user.pid)) {
      findings.push_back(stopped_process(who, user.pid));
    } else if (is_asked_for || (!options.gid && ++shown <= kUsersShown)) {
      findings.push_back(
          {Level::Ok, "kernel_users",
           fmt::format("{} uses the kernel's CM itself, with {} and {}", who,
                       counted(user.listeners, "listener"), counted(user.connections, "connection"))});
    }
  }
  if (shown > kUsersShown)
    findings.push_back({Level::Ok, "kernel_users", fmt::format("and so do {} more", shown - kUsersShown)});
  return !users.empty();
}

}  // namespace madmux::ctl
