#pragma once

#include "src/config/settings.hpp"
#include "src/fabric/netdevs.hpp"
#include "src/fabric/port.hpp"

namespace madmux {

// Puts together what is known of a port: from the port itself, the netdevs above it, rdma_cm's configfs and
// the settings.
class PortSurvey {
 public:
  explicit PortSurvey(const Settings& settings) : settings_(settings) {}

  void netdevs_changed() { netdevs_.reset(); }
  // `port` is unused in a simulation.
  Result<PortInfo> describe(const PortName& name, Port* port, bool reread_gids);
  Result<PortInfo> describe_kernels(const PortName& name);  // a port that the kernel's CM serves

 private:
  Result<PortInfo> describe_simulated(const PortName& name) const;
  Result<> add_netdevs(const PortName& name, PortInfo& info);
  Result<> add_partitions(const PortName& name, PortInfo& info);
  Result<> add_defaults(const PortName& name, PortInfo& info) const;

  const Settings& settings_;
  std::optional<Netdevs> netdevs_;
  Instant netdevs_read_at_{};
  std::map<PortName, std::vector<GidEntry>> tables_;  // as they were when netdevs_ was read
  std::map<uint32_t, uint32_t> qkeys_;                // by IPoIB netdev
};

}  // namespace madmux
