// What doctor makes of a daemon's own answers.

#include <fmt/ranges.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "tools/ctl/doctor.hpp"
#include "tools/ctl/processes.hpp"

namespace madmux::ctl {
namespace {

void examine_control_socket(const RunningDaemon& daemon, Findings& findings) {
  struct stat status {};
  if (::stat(daemon.socket_path.c_str(), &status) != 0 || !(status.st_mode & S_IWOTH)) return;
  findings.push_back({Level::Warning, "control_socket",
                      fmt::format("every user may trace and end connections through {}", daemon.socket_path),
                      "chmod o= " + shell_word(daemon.socket_path)});
}

void examine_resources(const RunningDaemon& daemon, Findings& findings) {
  const Record& status = daemon.status;
  if (status.has("state_problem")) {
    const bool saved = status.flag("state_saved");
    const std::string directory = std::filesystem::path(daemon.socket_path).parent_path();
    findings.push_back(
        {saved ? Level::Warning : Level::Problem, "saved_state",
         fmt::format("daemon {} {} {}", daemon.name,
                     saved ? "cannot compact" : "does not save its state, which a restart may lose:",
                     status.text("state_problem")),
         fmt::format("df {0} && ls -la {0}", shell_word(directory))});
  }
  if (status.flag("short_of_memory")) {
    findings.push_back(
        {Level::Problem, "memory",
         fmt::format("daemon {} is near its limit on memory, and refuses new clients and connections",
                     daemon.name),
         "systemctl show -p MemoryMax -p MemoryCurrent -p LimitAS -p LimitDATA madmuxd"});
  }
}

void examine_kernel_cm(const RunningDaemon& daemon, Findings& findings) {
  const std::string problem = daemon.status.text("kernel_cm_problem");
  if (problem.empty()) return;
  const bool lacks_module = ::access("/sys/class/misc/rdma_cm", F_OK) != 0;
  if (lacks_module && ::access(kKeepOffFile, F_OK) == 0) {
    return findings.push_back(
        {Level::Note, "kernel_cm",
         fmt::format("{} keeps the kernel's CM off, so daemon {} serves only the ports that it holds",
                     kKeepOffFile, daemon.name)});
  }
  findings.push_back({Level::Problem, "kernel_cm",
                      fmt::format("daemon {} cannot use the kernel's CM: {}", daemon.name, problem),
                      lacks_module ? "modprobe rdma_ucm" : kShowLog});
}

void examine_backend(const Record& port, Findings& findings) {
  const std::string name = port.text("port");
  if (port.text("backend") == "madmux" && !port.flag("simulated"))
    findings.push_back({Level::Ok, "backend", name + " serves guests, programs and raw endpoints"});
  if (port.text("backend") != "kernel") return;
  findings.push_back(
      {Level::Ok, "backend",
       fmt::format("{} serves programs through the kernel's CM, beside its other users; guests and raw "
                   "endpoints need {}",
                   name, port.flag("iwarp") ? "RoCE or InfiniBand" : "a port that madmuxd holds")});
}

void examine_guest_socket(const Record& port, Findings& findings) {
  const std::string path = port.text("socket");
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT || port.text("state") == "closed" || !path.starts_with('/')) return;
    findings.push_back(
        {Level::Problem, "guest_socket",
         fmt::format("the guests' socket {} is gone, and the daemon has not made it again", path), kShowLog});
  } else if (status.st_mode & (S_IWGRP | S_IWOTH)) {
    findings.push_back(
        {Level::Ok, "guest_socket",
         fmt::format("{} admits {}", path,
                     status.st_mode & S_IWOTH ? "every user" : fmt::format("group {}", status.st_gid))});
  } else {
    findings.push_back({Level::Note, "guest_socket",
                        fmt::format("{} admits only uid {}{}; for a QEMU that runs in group kvm, use "
                                    "--socket-group kvm, or until the next start:",
                                    path, status.st_uid, status.st_uid == 0 ? "" : " and root"),
                        fmt::format("chgrp kvm {0} && chmod g+rw {0}", shell_word(path))});
  }
}

void examine_limits(const RunningDaemon& daemon, const Options& options, Findings& findings) {
  for (const std::string what : {"clients", "connections"}) {
    const uint64_t limit = daemon.status.number(what + "_limit");
    if (daemon.status.number(what) < limit) continue;
    findings.push_back(
        {Level::Warning, "limits",
         fmt::format("daemon {0} has reached limits.{1}, {2}, and refuses further {1}; raise it, or "
                     "see who has them:",
                     daemon.name, what, limit),
         ctl_command(options, "clients --sort connections --reverse")});
  }
  // A daemon of release 0.1.0 does not know this request.
  (void)daemon.each_row(make_request("limits"), [&](const Record& row) {
    const passwd* user = ::getpwuid(static_cast<uid_t>(row.number("uid")));
    std::string who = "uid " + row.text("uid") + (user ? fmt::format(" ({})", user->pw_name) : "");
    if (row.has("client")) who = fmt::format("client {}, of {},", row.text("client"), who);
    findings.push_back(
        {Level::Warning, "limits",
         fmt::format("{} is at its limit of {}, with {}, and is refused more. {}, or see who has them:", who,
                     row.text("what"), row.text("used"),
                     row.has("setting") ? "Raise " + row.text("setting")
                                        : "That is its share of the daemon's; give it a rule in the policy"),
         ctl_command(options, "clients -o +uid --sort connections --reverse")});
  });
}

}  // namespace

void examine_status(const RunningDaemon& daemon, const Options& options, Findings& findings) {
  examine_control_socket(daemon, findings);
  examine_resources(daemon, findings);
  examine_kernel_cm(daemon, findings);
  examine_limits(daemon, options, findings);
}

void examine_port(const Record& port, Findings& findings) {
  const bool open = port.text("state") != "closed";
  if (!open) {
    findings.push_back({Level::Problem, "port_open",
                        fmt::format("daemon {} cannot open {}: {}", port.text("daemon"), port.text("port"),
                                    port.text("problem")),
                        kShowLog});
  }
  examine_backend(port, findings);
  if (port.has("socket")) examine_guest_socket(port, findings);
}

Finding stopped_process(const std::string& who, pid_t pid) {
  return {Level::Warning, "client_stopped", who + " is stopped by a signal, and answers nothing",
          fmt::format("kill -CONT {}", pid)};
}

void examine_client(const Record& client, const Options& options, Findings& findings) {
  const std::string who = describe_client(client);
  const pid_t pid = process_of_client(client);
  if (pid != 0 && is_stopped(pid)) {
    findings.push_back(stopped_process(who, pid));
  } else if (client.text("state") == "away") {
    const char* cause = client.text("client_kind") == "guest"
                            ? "QEMU needs reconnect=1 on its chardev. To free its GIDs now:"
                            : "an upgrade or a stop of the service has closed its socket, so restart it. Its "
                              "connections last until it exits. To end them now:";
    findings.push_back({Level::Warning, "client_away",
                        fmt::format("{} is not back since the daemon's restart; {}", who, cause),
                        ctl_command(options, "kick " + shell_word(client.text("id")))});
  }
}

void examine_settings(const Record& row, const Options& options, Findings& findings) {
  const std::string daemon = row.text("daemon"), file = row.text("file");
  if (row.has("mistake")) {
    findings.push_back(
        {Level::Warning, "config",
         fmt::format("daemon {} goes on with its old settings: {}", daemon, row.text("mistake")),
         "madmuxd --check-config " + shell_word(file)});
  }
  if (const auto changes = row.texts("changes"); !changes.empty()) {
    findings.push_back(
        {Level::Warning, "config",
         fmt::format("{} has changed since daemon {} read it: {}", file, daemon, fmt::join(changes, "; ")),
         ctl_command(options, "reload --daemon " + shell_word(daemon))});
  }
  for (const std::string& what : row.texts("need_restart")) {
    findings.push_back({Level::Warning, "config",
                        fmt::format("{} changes {}, which takes a restart", file, what),
                        "systemctl restart madmuxd"});
  }
  for (const std::string& text : row.texts("unmatched"))
    findings.push_back(
        {Level::Warning, "port_names", fmt::format("daemon {}: {}", daemon, text), "rdma link show"});
}

void examine_counters(const Record& counters, Findings& findings) {
  const std::set<std::string> routine{"unknown_connection", "wrong_state", "client_gone"};
  const Record dropped = counters.child("dropped"), refused = counters.child("refused");
  for (const std::string& reason : dropped.keys()) {
    const uint64_t count = dropped.number(reason) + refused.number(reason);
    if (count == 0 || routine.contains(reason)) continue;
    findings.push_back(
        {Level::Warning, "refusals",
         fmt::format("daemon {} has counted {} of {} since it started: {}", counters.text("daemon"), count,
                     reason, counters.child("meanings").text(reason)),
         kShowLog});
  }
}

Finding silence_of(const Daemons::Silent& daemon, const Options& options) {
  if (daemon.pid > 0 && is_stopped(daemon.pid)) {
    return {Level::Problem, "daemon",
            fmt::format("the daemon at {} (pid {}) is stopped by a signal", daemon.socket_path, daemon.pid),
            fmt::format("kill -CONT {}", daemon.pid)};
  }
  const bool closed_to_us = ::access(daemon.socket_path.c_str(), W_OK) != 0;
  return {Level::Problem, "daemon", daemon.error.message,
          closed_to_us ? doctor_as_root(options) : "systemctl restart madmuxd"};
}

}  // namespace madmux::ctl
