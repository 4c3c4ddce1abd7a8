#pragma once

// Turns the kernel's lists of CM IDs and QPs into rows of `listeners` and `connections`.

#include "src/kernel_cm/resources.hpp"
#include "tools/ctl/record.hpp"

namespace madmux::ctl {

struct DeviceResources {
  std::string name;
  std::vector<kernel::CmIdResource> ids;
  std::vector<kernel::QpResource> qps{};
};

struct PortRange {
  uint16_t first = 32768, last = 60999;

  bool contains(uint16_t port) const { return port >= first && port <= last; }
};
PortRange ephemeral_ports();  // from which the kernel's CM picks a source port

struct KernelRow {
  kernel::CmIdResource id;
  std::vector<std::string> devices;        // several for a wildcard listener
  std::optional<kernel::QpResource> qp{};  // only if it is known to be this ID's
  std::optional<bool> is_passive{};        // which the kernel does not say, and the ports may not show

  bool is_listener() const;  // or holds its port and does nothing else
  std::string_view state() const;
  uint64_t local_service() const;
  uint64_t remote_service() const;
  std::optional<uint64_t> service() const;  // the server's
};

std::vector<KernelRow> listeners_in(const std::vector<DeviceResources>& devices);
std::vector<KernelRow> connections_in(const std::vector<DeviceResources>& devices, PortRange ephemeral);
Record record_of(const KernelRow& row);  // without what /proc adds

}  // namespace madmux::ctl
