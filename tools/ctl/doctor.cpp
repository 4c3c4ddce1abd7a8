#include "tools/ctl/doctor.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include "src/base/text.hpp"
#include "tools/ctl/output.hpp"
#include "tools/ctl/owners.hpp"

namespace madmux::ctl {
namespace {

constexpr const char* kShowLog = "journalctl -t madmuxd -n 50";

void examine_control_socket(const Daemon& daemon, Findings& findings) {
  struct stat status {};
  if (::stat(daemon.socket_path.c_str(), &status) != 0 || !(status.st_mode & S_IWOTH)) return;
  findings.push_back({Level::Warning, "control_socket",
                      fmt::format("every user may trace and end connections through {}", daemon.socket_path),
                      "chmod o= " + shell_word(daemon.socket_path)});
}

// Version 0.1.0 says nothing of either.
void examine_resources(const Daemon& daemon, Findings& findings) {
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

void examine_guest_socket(const Record& port, Findings& findings) {
  const std::string path = port.text("socket");
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT || port.text("state") == "closed" || !path.starts_with('/')) return;
    findings.push_back({Level::Problem, "guest_socket", fmt::format("the guests' socket {} is gone", path),
                        "systemctl restart madmuxd"});
  } else if (status.st_mode & (S_IWGRP | S_IWOTH)) {
    findings.push_back(
        {Level::Ok, "guest_socket",
         fmt::format("{} admits {}", path,
                     status.st_mode & S_IWOTH ? "every user" : fmt::format("group {}", status.st_gid))});
  } else {
    findings.push_back({Level::Note, "guest_socket",
                        fmt::format("{} admits only uid {} and root; for a QEMU that runs in group kvm, use "
                                    "--socket-group kvm, or until the next start:",
                                    path, status.st_uid),
                        fmt::format("chgrp kvm {0} && chmod g+rw {0}", shell_word(path))});
  }
}

void examine_port(const Record& port, Findings& findings) {
  const bool open = port.text("state") != "closed";
  if (!open) {
    findings.push_back({Level::Problem, "port_open",
                        fmt::format("daemon {} cannot open {}: {}", port.text("daemon"), port.text("port"),
                                    port.text("problem")),
                        kShowLog});
  }
  examine_guest_socket(port, findings);
}

void examine_client(const Record& client, ServedPorts& served, Findings& findings) {
  const std::string who = fmt::format("client {}{}", client.text("id"),
                                      client.has("name") ? " (" + client.text("name") + ")" : "");
  if (client.text("state") == "away") {
    findings.push_back({Level::Warning, "client_away",
                        who +
                            " is not back since the daemon's restart; QEMU needs reconnect=1 on its chardev. "
                            "To free its GIDs now:",
                        "madmuxctl kick " + shell_word(client.text("id"))});
  }
  const auto port = served.find(client.text("port"));
  if (port == served.end()) return;
  for (const std::string& text : client.texts("gids")) {
    if (const auto gid = Gid::parse(text)) port->second.guest_gids[*gid] = who;
  }
}

void examine_counters(const Record& counters, Findings& findings) {
  const std::set<std::string> routine{"unknown_connection", "wrong_state", "client_gone"};
  const Record dropped = counters.child("dropped"), refused = counters.child("refused");
  for (const std::string& reason : dropped.keys()) {
    const uint64_t count = dropped.number(reason.c_str()) + refused.number(reason.c_str());
    if (count == 0 || routine.contains(reason)) continue;
    findings.push_back(
        {Level::Warning, "refusals",
         fmt::format("daemon {} has counted {} of {} since it started: {}", counters.text("daemon"), count,
                     reason, counters.child("meanings").text(reason.c_str())),
         kShowLog});
  }
}

Result<> examine_daemon(const Daemon& daemon, const Options& options, ServedPorts& served,
                        Findings& findings) {
  const bool simulated = daemon.status.flag("simulated");
  findings.push_back({Level::Ok, "daemon",
                      fmt::format("daemon {} runs as pid {}{}", daemon.name, daemon.status.text("pid"),
                                  simulated ? ", with simulated ports" : "")});
  examine_control_socket(daemon, findings);
  examine_resources(daemon, findings);

  Options by_port;
  by_port.port = options.port;
  Owners owners;
  ServedPorts own;
  const auto on_port = [&](const Record& port) {
    examine_port(port, findings);
    own[port.text("port")] = {.open = port.text("state") != "closed", .daemon = daemon.name, .row = port};
  };
  const auto on_client = [&](Record client) {
    owners.annotate(daemon, client, std::nullopt);
    examine_client(client, own, findings);
  };
  const auto on_counters = [&](const Record& counters) { examine_counters(counters, findings); };
  auto done =
      daemon.each_row(make_filtered_request("ports", by_port), on_port)
          .and_then([&] { return daemon.each_row(make_filtered_request("clients", by_port), on_client); })
          .and_then([&] { return daemon.each_row(make_request("stats"), on_counters); });
  for (const auto& [name, port] : own) {
    examine_network(port, findings);
    if (!simulated && !served[name].open) served[name] = port;
  }
  return done;
}

Findings examine(const Options& options) {
  Findings findings;
  ServedPorts served;
  const Daemons daemons = Daemons::find(options);
  for (const Daemon& daemon : daemons.answering) {
    if (const auto done = examine_daemon(daemon, options, served, findings); !done)
      findings.push_back({Level::Problem, "daemon", done.error().message, kShowLog});
  }
  for (const auto& [path, error] : daemons.silent) {
    const bool closed_to_us = ::access(path.c_str(), W_OK) != 0;
    findings.push_back({Level::Problem, "daemon", error.message,
                        closed_to_us
                            ? "sudo madmuxctl doctor --runtime-dir " + shell_word(options.runtime_dir)
                            : "systemctl restart madmuxd"});
  }
  const auto& running = daemons.answering;
  const bool only_simulated =
      !running.empty() && std::all_of(running.begin(), running.end(),
                                      [](const Daemon& daemon) { return daemon.status.flag("simulated"); });
  if (!only_simulated) examine_host(options, served, findings);
  if (running.empty() && daemons.silent.empty()) {
    findings.push_back({Level::Problem, "daemon", "no daemon is running in " + options.runtime_dir,
                        "systemctl start madmuxd"});
  }
  return findings;
}

}  // namespace

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) || (c != 0 && std::strchr("/._-:@", c));
  };
  if (!text.empty() && std::all_of(text.begin(), text.end(), is_plain)) return std::string(text);
  std::string quoted = "'";
  for (const char character : text) quoted += character == '\'' ? "'\\''" : std::string(1, character);
  return quoted + "'";
}

Result<> doctor(const Options& options) {
  constexpr std::array kLevels{"ok", "note", "warning", "problem"};
  Result<> verdict;
  JsonArray array;
  for (const Finding& finding : examine(options)) {
    if (finding.level == Level::Problem) verdict = tl::unexpected(Error{});
    const char* level = kLevels.at(static_cast<size_t>(finding.level));
    const std::string text = printable(finding.text), fix = printable(finding.fix);
    if (options.json) {
      Record row;
      row.set_text("level", level);
      row.set_text("check", finding.check);
      row.set_text("text", text);
      row.set_text("fix", fix);
      array.add(row);
    } else {
      print(fmt::format("{:9}{}\n", level, text));
      if (!fix.empty()) print(fmt::format("{:9}$ {}\n", "", fix));
    }
  }
  if (options.json) array.close();
  return verdict;
}

}  // namespace madmux::ctl
