#pragma once

#include <atomic>
#include <chrono>
#include <mutex>

#include "src/base/unique_fd.hpp"
#include "src/fabric/sysfs.hpp"

namespace madmux {

// A port's GID table, for any thread. The kernel reuses an index as addresses come and go, so a remembered
// one is checked before each use.
class GidTable {
 public:
  // What a MAD needs to know of an entry.
  struct Slot {
    Gid gid;
    uint8_t index;
    RoceVersion roce;
    uint32_t netdev;
  };
  using Found = Result<std::optional<Slot>>;

  // It is empty until reread().
  GidTable(const std::string& device, unsigned number, LinkLayer link_layer, std::string sysfs = kSysfs);

  // A failure leaves the table as it was.
  Result<> reread();
  // Fills in `gids` and `gid_slots`.
  void describe(PortInfo& port) const;

  // The entry to send from; see best_entry().
  Found find(const Gid& gid, RoceVersion roce, uint32_t netdev);
  // The entry at which a MAD arrived.
  Found at(uint8_t index) const;
  // The same without reading sysfs, where a stale entry can do no harm: a REQ names its GID, and the router
  // holds an answer against its route.
  Found at(uint8_t index, const Mad& arrived) const;

 private:
  // A umad header has one byte for the index, however large the table is.
  static constexpr size_t kUsableGids = 256;

  void open_gid_files(size_t count);
  Result<Gid> read_gid(uint8_t index) const;  // zero for an empty slot
  Result<std::optional<GidEntry>> read_entry(uint8_t index) const;
  Found find_remembered(const Gid& gid, RoceVersion roce, uint32_t netdev) const;

  const std::string sysfs_, directory_;
  const LinkLayer link_layer_;
  // Opening costs far more than reading, and there is a read for each MAD.
  std::array<UniqueFd, kUsableGids> gid_files_;
  std::atomic<size_t> open_gid_files_ = 0;  // the first so many
  mutable std::mutex mutex_;
  std::vector<GidEntry> entries_;
  size_t slots_ = 0;
  std::mutex reread_mutex_;  // so that an older reading cannot replace a newer one
  std::mutex miss_mutex_;    // one sender at a time rereads
  std::chrono::steady_clock::time_point next_reread_on_miss_{};
};

// A port with its GID table, as it is now.
Result<PortInfo> read_port_with_gids(const std::string& device, unsigned number,
                                     const std::string& sysfs = kSysfs);

}  // namespace madmux
