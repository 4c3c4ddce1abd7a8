#pragma once

#include <set>

#include "src/daemon/port_survey.hpp"
#include "src/kernel_cm/rdma_netlink.hpp"
#include "src/server/port_set.hpp"

namespace madmux {

// The main thread's side of the ports that the kernel's CM serves: it finds them, and follows their state.
class KernelPorts {
 public:
  KernelPorts(const Settings& settings, PortSet& ports, Mailbox& worker)
      : settings_(settings), survey_(settings), ports_(ports), worker_(worker) {}

  // After a failure, what was read last stands.
  Result<> check(bool reread_gids);

 private:
  Result<std::optional<PortInfo>> describe(const PortName& name, uint32_t device_index, bool reread_gids);
  void tell_worker(const PortName& name, const std::optional<PortInfo>& info);

  const Settings& settings_;
  PortSurvey survey_;
  PortSet& ports_;  // to be used on the worker thread
  Mailbox& worker_;
  std::optional<kernel::RdmaNetlink> netlink_;
  std::map<PortName, PortInfo> known_;
  std::set<PortName> left_out_;  // and logged
};

}  // namespace madmux
