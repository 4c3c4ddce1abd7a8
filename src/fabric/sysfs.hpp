#pragma once

// What /sys/class/infiniband says about devices and ports.

#include <chrono>
#include <mutex>
#include <optional>

#include "src/base/unique_fd.hpp"
#include "src/core/common/ports.hpp"

namespace madmux {

constexpr const char* kSysfsDevices = "/sys/class/infiniband";

std::vector<std::string> list_rdma_devices(const std::string& root = kSysfsDevices);
std::vector<unsigned> list_rdma_ports(const std::string& device, const std::string& root = kSysfsDevices);
// True only if sysfs says so, and not because the daemon is short of descriptors.
bool rdma_device_is_gone(const std::string& device);
// All but the GID table.
PortInfo read_port_info(const std::string& device, unsigned number, const std::string& root = kSysfsDevices);

// A port's GID table, for any thread. The kernel reuses an index as addresses come and go, so a remembered
// one is checked before each use.
class GidTable {
 public:
  GidTable(const std::string& device, unsigned number, const std::string& root = kSysfsDevices);

  std::vector<GidEntry> entries() const;
  void reread();
  // The entry to send from: of the wanted RoCE version if there is one, or else the first.
  std::optional<uint8_t> index_of(const Gid& gid, RoceVersion roce);
  std::optional<Gid> gid_at(uint8_t index) const;  // always asks the kernel
  RoceVersion roce_version_at(uint8_t index) const;

 private:
  std::optional<uint8_t> verified_index(const Gid& gid, RoceVersion roce) const;

  std::string read_gid(uint8_t index) const;

  std::string directory_;
  // Opening costs far more than reading, and there is a read for each MAD. Few ports use more entries.
  std::array<UniqueFd, 32> first_gids_;
  mutable std::mutex mutex_;
  std::vector<GidEntry> entries_;
  std::mutex miss_mutex_;  // one sender at a time rereads
  std::chrono::steady_clock::time_point next_reread_on_miss_{};
};

}  // namespace madmux
