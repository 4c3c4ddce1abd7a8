#include "tools/ctl/owners.hpp"

#include <algorithm>

#include "tools/ctl/processes.hpp"
#include "tools/ctl/socket_peers.hpp"

namespace madmux::ctl {
namespace {

// A socket that the last scan lacks may be newer than that scan, or may be out of sight for good.
constexpr unsigned kScansMax = 8;

ProcessId creator_of(const Record& row) {
  return {static_cast<pid_t>(row.number("creator_pid")), row.number("creator_start_ticks")};
}

}  // namespace

bool Owners::annotate(const RunningDaemon& daemon, Record& row, std::optional<pid_t> pid) {
  const ProcessId creator = creator_of(row);
  const std::pair key{row.number("socket_inode"), creator};
  auto found = known_.find(key);
  if (found == known_.end()) found = known_.emplace(key, find_facts(daemon, row)).first;
  const Facts& facts = found->second;

  row.erase("socket_inode");
  row.set_shared(facts.keys);
  const std::set<pid_t> holders = sockets_.annotate(row);
  return !pid || holders.contains(*pid) || (*pid == creator.pid && facts.pid_means_creator) ||
         std::binary_search(facts.owners.begin(), facts.owners.end(), *pid);
}

Owners::Facts Owners::find_facts(const RunningDaemon& daemon, const Record& row) {
  const ino_t daemons_end = row.number("socket_inode");
  Facts facts{find_owners(daemons_end)};

  const ProcessId creator = creator_of(row);
  std::optional<bool> creator_running;
  if (creator.pid > 0 && daemon.status.number("pid_namespace") == namespace_of("self", "pid")) {
    const ProcessId present = identify_process(creator.pid);
    const bool hidden = !present.is_known() && ::access("/proc/1", F_OK) != 0;
    if (!hidden && (creator.is_known() || !present.is_known()))
      creator_running = present.is_known() && present == creator;
    facts.pid_means_creator = !present.is_known() || present == creator;
  }

  std::vector<pid_t> candidates = facts.owners;
  if (candidates.empty() && creator_running.value_or(false)) candidates.push_back(creator.pid);
  std::string command, name;
  for (const pid_t candidate : candidates) {
    if (row.text("client_kind") != "program") name = vm_name_of(candidate);
    if (command.empty() || !name.empty()) command = command_of(candidate);
    if (!name.empty()) break;
  }
  Record keys;
  keys.set_flag("creator_running", creator_running);
  keys.set_numbers("owner_pids", facts.owners);
  keys.set_text("owners_note", why_there_may_be_others(daemons_end));
  keys.set_text("command", command);
  keys.set_text("name", name);
  facts.keys = keys.share();
  return facts;
}

std::vector<pid_t> Owners::find_owners(ino_t daemons_end) {
  if (daemons_end == 0) return {};
  if (holders_of_peer(daemons_end).empty() && scans_ < kScansMax) scan();
  return holders_of_peer(daemons_end);
}

std::string_view Owners::why_there_may_be_others(ino_t daemons_end) const {
  if (daemons_end == 0)
    return "there is no socket: the client has left, or is not back since the daemon's restart";
  if (!peers_.contains(daemons_end)) {
    return "owners cannot be seen: the socket has just closed, is in another network namespace "
           "(run as root), or the kernel lacks unix_diag";
  }
  if (!holders_of_peer(daemons_end).empty())
    return open_.is_complete ? "" : "there may be more owners: some processes are closed to this user";
  if (!open_.is_complete) return "owners cannot be seen: some processes are closed to this user; run as root";
  return "owners cannot be seen: the socket is on its way between processes, or in another pid namespace";
}

std::vector<pid_t> Owners::holders_of_peer(ino_t daemons_end) const {
  const auto peer = peers_.find(daemons_end);
  const auto holders = peer == peers_.end() ? open_.holders.end() : open_.holders.find(peer->second);
  return holders == open_.holders.end() ? std::vector<pid_t>{} : holders->second;
}

void Owners::scan() {
  ++scans_;
  peers_ = unix_socket_peers();
  open_ = OpenSockets::scan();
}

}  // namespace madmux::ctl
