#pragma once

#include <map>
#include <unordered_map>

#include "src/base/process.hpp"
#include "tools/ctl/daemons.hpp"
#include "tools/ctl/socket_holders.hpp"

namespace madmux::ctl {

// Finds out who holds the clients' sockets now. The daemon cannot: it is told only who connected, and has
// no right to look into other users' processes.
class Owners {
 public:
  // Adds creator_running, owner_pids, owners_note, command and name to a row that has a client. False if
  // `pid` is given and is neither an owner nor the creator.
  bool annotate(const RunningDaemon& daemon, Record& row, std::optional<pid_t> pid);

 private:
  struct Facts {
    std::vector<pid_t> owners{};
    bool pid_means_creator = false;                // and not some later process
    std::shared_ptr<const Record::Shared> keys{};  // to add to a row
  };

  Facts find_facts(const RunningDaemon& daemon, const Record& row);
  std::vector<pid_t> find_owners(ino_t daemons_end);
  std::string_view why_there_may_be_others(ino_t daemons_end) const;
  std::vector<pid_t> holders_of_peer(ino_t daemons_end) const;
  void scan();

  std::map<std::pair<ino_t, ProcessId>, Facts> known_;
  std::unordered_map<ino_t, ino_t> peers_;
  OpenSockets open_;
  SocketHolders sockets_;
  unsigned scans_ = 0;
};

}  // namespace madmux::ctl
