#pragma once

// What sysfs says about devices and ports. A read that fails is an error, and never an empty value.

#include <optional>
#include <set>

#include "src/base/result.hpp"
#include "src/core/common/ports.hpp"

namespace madmux {

constexpr const char* kSysfs = "/sys";
constexpr const char* kSysfsDevices = "/sys/class/infiniband";

// Without its last newline. Empty only if the read fails with `absent`, an errno that is an answer there.
Result<std::optional<std::string>> read_attribute_unless(int absent, const std::string& path);
Result<std::string> read_attribute(const std::string& path);
// Sorted. A directory that does not exist is empty.
Result<std::vector<std::string>> list_directory(const std::string& path);

std::string port_directory(const std::string& device, unsigned number, const std::string& sysfs = kSysfs);
Result<std::vector<std::string>> list_rdma_devices(const std::string& sysfs = kSysfs);
Result<std::vector<unsigned>> list_rdma_ports(const std::string& device, const std::string& sysfs = kSysfs);
// True only if sysfs says so, and not because the daemon is short of descriptors.
bool rdma_device_is_gone(const std::string& device);
bool is_iwarp_device(const std::string& device, const std::string& sysfs = kSysfs);
// Whether ib_cm has the port, or it needs no such agent. In a container sysfs does not tell, and it is yes.
bool kernel_cm_serves(const std::string& device, unsigned number, const std::string& sysfs = kSysfs);
// All but the GID table.
Result<PortInfo> read_port_info(const std::string& device, unsigned number,
                                const std::string& sysfs = kSysfs);
Result<std::vector<uint16_t>> read_pkeys(const std::string& device, unsigned number,
                                         const std::string& sysfs = kSysfs);

struct UmadNode {
  unsigned number;  // N of /dev/infiniband/umadN
  std::string device;
  unsigned port;
};
// One for each port that has MADs, which an iWARP port has not. None while ib_umad is not loaded.
Result<std::vector<UmadNode>> list_umad_nodes(const std::string& sysfs = kSysfs);

// The devices and numbers of the ports that can be served, or that might be once ib_umad is loaded.
Result<std::set<std::pair<std::string, unsigned>>> list_mad_ports(const std::string& sysfs = kSysfs);

struct RoceDefaults {
  uint8_t tos = 0;
  RoceVersion version = RoceVersion::V2;
};
// From rdma_cm's configfs. Empty unless that module is loaded, and somebody has made the device's directory.
Result<std::optional<RoceDefaults>> read_roce_defaults(const std::string& device, unsigned number,
                                                       const std::string& sysfs = kSysfs);

}  // namespace madmux
