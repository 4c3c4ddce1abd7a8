#include "src/fabric/sysfs.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "src/base/text.hpp"

namespace madmux {
namespace {

// A umad header has one byte for the index, however large the table is.
constexpr unsigned kUsableGids = 256;
// A guest may send from a missing GID as often as it likes.
constexpr std::chrono::milliseconds kRereadInterval{100};

std::vector<std::string> list_directory(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::string read_attribute(const std::string& path) { return read_small_file(path).value_or(""); }

}  // namespace

std::vector<std::string> list_rdma_devices(const std::string& root) { return list_directory(root); }

std::vector<unsigned> list_rdma_ports(const std::string& device, const std::string& root) {
  std::vector<unsigned> numbers;
  for (const std::string& name : list_directory(fmt::format("{}/{}/ports", root, device))) {
    numbers.push_back(static_cast<unsigned>(std::strtoul(name.c_str(), nullptr, 10)));
  }
  return numbers;
}

bool rdma_device_is_gone(const std::string& device) {
  return ::access(fmt::format("{}/{}", kSysfsDevices, device).c_str(), F_OK) != 0 && errno == ENOENT;
}

PortInfo read_port_info(const std::string& device, unsigned number, const std::string& root) {
  const std::string directory = fmt::format("{}/{}/ports/{}/", root, device, number);
  std::string guid = read_attribute(fmt::format("{}/{}/node_guid", root, device));
  std::erase(guid, ':');
  const bool ethernet = read_attribute(directory + "link_layer") == "Ethernet";
  return {.device = device,
          .number = static_cast<uint8_t>(number),
          .link_layer = ethernet ? LinkLayer::Ethernet : LinkLayer::InfiniBand,
          .active = read_attribute(directory + "state").starts_with("4:"),
          .node_guid = std::strtoull(guid.c_str(), nullptr, 16),
          .lid = static_cast<uint16_t>(std::strtoul(read_attribute(directory + "lid").c_str(), nullptr, 0))};
}

GidTable::GidTable(const std::string& device, unsigned number, const std::string& root)
    : directory_(fmt::format("{}/{}/ports/{}", root, device, number)) {
  for (size_t index = 0; index < first_gids_.size(); ++index) {
    first_gids_[index].reset(
        ::open(fmt::format("{}/gids/{}", directory_, index).c_str(), O_RDONLY | O_CLOEXEC));
  }
  reread();
}

std::string GidTable::read_gid(uint8_t index) const {
  if (index >= first_gids_.size() || !first_gids_[index])
    return read_attribute(fmt::format("{}/gids/{}", directory_, index));
  std::string text(64, '\0');
  text.resize(std::max<ssize_t>(0, ::pread(first_gids_[index].get(), text.data(), text.size(), 0)));
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::vector<GidEntry> GidTable::entries() const {
  const std::lock_guard lock(mutex_);
  return entries_;
}

void GidTable::reread() {
  std::vector<GidEntry> entries;
  for (unsigned index = 0; index < kUsableGids; ++index) {
    const auto gid = gid_at(static_cast<uint8_t>(index));
    if (!gid) continue;
    const std::string type = read_attribute(fmt::format("{}/gid_attrs/types/{}", directory_, index));
    entries.push_back({*gid, static_cast<uint8_t>(index),
                       type == "RoCE v2" ? RoceVersion::V2 : RoceVersion::V1,
                       read_attribute(fmt::format("{}/gid_attrs/ndevs/{}", directory_, index))});
    const std::string mtu = read_attribute(fmt::format("/sys/class/net/{}/mtu", entries.back().netdev));
    entries.back().netdev_mtu = static_cast<uint32_t>(std::strtoul(mtu.c_str(), nullptr, 10));
  }
  const std::lock_guard lock(mutex_);
  entries_ = std::move(entries);
}

std::optional<Gid> GidTable::gid_at(uint8_t index) const {
  const auto gid = Gid::parse(read_gid(index));
  // An empty slot reads as zeros, on InfiniBand after the subnet prefix.
  constexpr Gid kEmptyInfiniBandSlot{{0xfe, 0x80}};
  return gid && !gid->is_zero() && *gid != kEmptyInfiniBandSlot ? gid : std::nullopt;
}

RoceVersion GidTable::roce_version_at(uint8_t index) const {
  const std::lock_guard lock(mutex_);
  for (const GidEntry& entry : entries_) {
    if (entry.index == index) return entry.roce;
  }
  return RoceVersion::Any;
}

std::optional<uint8_t> GidTable::verified_index(const Gid& gid, RoceVersion roce) const {
  std::optional<uint8_t> index;
  {
    const std::lock_guard lock(mutex_);
    for (const GidEntry& entry : entries_) {
      if (entry.gid != gid) continue;
      if (!index || entry.roce == roce) index = entry.index;
      if (entry.roce == roce) break;
    }
  }
  return index && gid_at(*index) == gid ? index : std::nullopt;
}

std::optional<uint8_t> GidTable::index_of(const Gid& gid, RoceVersion roce) {
  if (const auto index = verified_index(gid, roce)) return index;
  const std::lock_guard lock(miss_mutex_);
  if (std::chrono::steady_clock::now() >= next_reread_on_miss_) {
    reread();
    next_reread_on_miss_ = std::chrono::steady_clock::now() + kRereadInterval;
  }
  return verified_index(gid, roce);
}

}  // namespace madmux
