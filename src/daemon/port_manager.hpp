#pragma once

#include "src/config/port_choice.hpp"
#include "src/daemon/address_manager.hpp"
#include "src/daemon/port_survey.hpp"
#include "src/daemon/socket_files.hpp"
#include "src/server/port_set.hpp"

namespace madmux {

// Those of the host, or of the tree that stands in for it in a simulation.
Result<HostPorts> ports_of_host(const Settings& settings);

// The main thread's side of the ports: opening them, following their state, and opening them again.
class PortManager {
 public:
  PortManager(const Settings& settings, PortSet& ports, Mailbox& worker, Mailbox& main, SocketFiles& sockets,
              FdStore& fd_store)
      : settings_(settings),
        ports_(ports),
        worker_(worker),
        main_(main),
        sockets_(sockets),
        fd_store_(fd_store) {}

  // Fails if no port that was named can be served, unless systemd has kept clients waiting for it.
  Result<> start();
  void check(bool reread_gids);
  void port_lost(const PortName& name);
  void socket_access_changed();

  RocePorts roce_ports() const;
  std::vector<std::string> unmatched() const;  // a line for each name in the settings that no port has

 private:
  struct Entry {
    bool listening = false;
    bool open = false;
    bool retiring = false;
    bool was_found = false, warned_of_loss = false;
    std::shared_ptr<Port> port{};
    UniqueFd kept{};  // by systemd from the last run, and still the CM agent, until the port opens
    PortInfo info{};
    std::string netdev{};
    std::string problem{};
    unsigned checks = 0, failed_reads = 0;  // the latter in a row

    void remember(const PortInfo& fresh);
  };

  void choose();
  bool is_awaited(const PortName& name) const;
  Result<> open(const PortName& name, Entry& entry);
  Result<> listen(const PortName& name, Entry& entry);
  void report(const PortName& name, Entry& entry, const std::string& problem);
  void refresh(const PortName& name, Entry& entry, bool reread_gids);
  void release_agent(const PortName& name, Entry& entry);
  void retire_when_unused(const PortName& name, Entry& entry);

  const Settings& settings_;
  PortSet& ports_;  // to be used on the worker thread
  Mailbox& worker_;
  Mailbox& main_;
  SocketFiles& sockets_;
  FdStore& fd_store_;
  PortSurvey survey_{settings_};
  std::map<PortName, Entry> entries_;
  HostPorts present_;  // when they were last listed
  std::set<PortName> wanted_;
  std::map<PortName, std::string> unmatched_;
  unsigned failed_lists_ = 0;  // in a row
};

}  // namespace madmux
