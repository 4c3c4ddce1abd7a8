#include "src/fabric/gid_table.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "proto/cm.hpp"
#include "src/base/descriptors.hpp"

namespace madmux {
namespace {

// A guest may send from a missing GID as often as it likes.
constexpr std::chrono::milliseconds kRereadInterval{100};

GidTable::Slot slot_of(const GidEntry& entry) {
  return {entry.gid, entry.index, entry.roce, entry.netdev_index};
}

// 0 for a netdev of another network namespace, which sysfs does not show.
Result<uint32_t> read_of_netdev(const std::string& sysfs, const std::string& netdev, const char* attribute) {
  return read_attribute_unless(ENOENT, fmt::format("{}/class/net/{}/{}", sysfs, netdev, attribute))
      .map([](const std::optional<std::string>& text) {
        return text ? static_cast<uint32_t>(std::strtoul(text->c_str(), nullptr, 10)) : 0;
      });
}

}  // namespace

GidTable::GidTable(const std::string& device, unsigned number, LinkLayer link_layer, std::string sysfs)
    : sysfs_(std::move(sysfs)), directory_(port_directory(device, number, sysfs_)), link_layer_(link_layer) {}

void GidTable::open_gid_files(size_t count) {
  for (size_t index = open_gid_files_; index < count; open_gid_files_ = ++index) {
    UniqueFd file(::open(fmt::format("{}/gids/{}", directory_, index).c_str(), O_RDONLY | O_CLOEXEC));
    if (!file || !may_keep_descriptor(DescriptorUser::Client, file.get())) return;
    gid_files_[index] = std::move(file);
  }
}

Result<Gid> GidTable::read_gid(uint8_t index) const {
  std::array<char, 64> buffer;
  const ssize_t size =
      index < open_gid_files_ ? ::pread(gid_files_[index].get(), buffer.data(), buffer.size(), 0) : -1;
  const auto text = size > 0 ? std::string(buffer.data(), size - 1)
                             : read_attribute(fmt::format("{}/gids/{}", directory_, index));
  if (!text) return tl::unexpected(text.error());
  const auto gid = Gid::parse(*text);
  if (!gid) return fail("{}/gids/{} holds no GID; check the device with 'rdma link'", directory_, index);
  // An empty slot reads as zeros, on InfiniBand after the subnet prefix.
  constexpr Gid kEmptyInfiniBandSlot{{0xfe, 0x80}};
  return *gid == kEmptyInfiniBandSlot ? Gid{} : *gid;
}

Result<std::optional<GidEntry>> GidTable::read_entry(uint8_t index) const {
  const auto gid = read_gid(index);
  if (!gid) return tl::unexpected(gid.error());
  if (gid->is_zero()) return std::nullopt;
  if (link_layer_ == LinkLayer::InfiniBand) return GidEntry{*gid, index, RoceVersion::V1};

  // EINVAL says that the entry, or its netdev, has gone since.
  const auto type = read_attribute_unless(EINVAL, fmt::format("{}/gid_attrs/types/{}", directory_, index));
  const auto name = read_attribute_unless(EINVAL, fmt::format("{}/gid_attrs/ndevs/{}", directory_, index));
  if (!type || !name) return tl::unexpected(type ? name.error() : type.error());
  const std::string netdev = name->value_or("");
  if (!*type || netdev.empty()) return std::nullopt;
  const auto mtu = read_of_netdev(sysfs_, netdev, "mtu"), number = read_of_netdev(sysfs_, netdev, "ifindex");
  if (!mtu || !number) return tl::unexpected(mtu ? number.error() : mtu.error());
  return GidEntry{*gid, index, *type == "RoCE v2" ? RoceVersion::V2 : RoceVersion::V1, netdev, *mtu, *number};
}

Result<> GidTable::reread() {
  const std::lock_guard one_at_a_time(reread_mutex_);
  size_t slots = slots_;
  if (slots == 0) {
    const auto files = list_directory(directory_ + "/gids");
    if (!files) return tl::unexpected(files.error());
    slots = std::min(files->size(), kUsableGids);
  }
  std::vector<GidEntry> entries;
  for (size_t index = 0; index < slots; ++index) {
    const auto entry = read_entry(static_cast<uint8_t>(index));
    if (!entry) return tl::unexpected(entry.error());
    if (const auto& used = *entry) entries.push_back(*used);
  }
  if (!entries.empty()) open_gid_files(entries.back().index + 1U);
  const std::lock_guard lock(mutex_);
  entries_ = std::move(entries);
  slots_ = slots;
  return {};
}

void GidTable::describe(PortInfo& port) const {
  const std::lock_guard lock(mutex_);
  port.gids = entries_;
  port.gid_slots = slots_;
}

GidTable::Found GidTable::at(uint8_t index) const {
  const auto gid = read_gid(index);
  if (!gid) return tl::unexpected(gid.error());
  // Each VLAN repeats its parent's link-local GID, so that one does not show that the entry is the same.
  if (link_layer_ == LinkLayer::InfiniBand || !gid->is_link_local()) {
    const std::lock_guard lock(mutex_);
    const auto known = std::ranges::find(entries_, index, &GidEntry::index);
    if (known != entries_.end() && known->gid == *gid) return slot_of(*known);
  }
  return read_entry(index).map([](const std::optional<GidEntry>& entry) {
    return entry ? std::optional(slot_of(*entry)) : std::nullopt;
  });
}

GidTable::Found GidTable::at(uint8_t index, const Mad& arrived) const {
  if (const auto kind = kind_of(arrived); kind != Kind::SidrReq) {
    const std::lock_guard lock(mutex_);
    const auto known = std::ranges::find(entries_, index, &GidEntry::index);
    if (known != entries_.end() && !known->gid.is_link_local() &&
        (kind != Kind::Req || arrived.get(req::remote_gid) == known->gid))
      return slot_of(*known);
  }
  return at(index);
}

GidTable::Found GidTable::find_remembered(const Gid& gid, RoceVersion roce, uint32_t netdev) const {
  std::unique_lock lock(mutex_);
  const GidEntry* entry = best_entry(entries_, gid, roce, netdev);
  if (!entry) return std::nullopt;
  const Slot remembered = slot_of(*entry);
  lock.unlock();
  return at(remembered.index).map([&](const std::optional<Slot>& now) {
    return now && now->gid == gid && now->netdev == remembered.netdev ? now : std::nullopt;
  });
}

GidTable::Found GidTable::find(const Gid& gid, RoceVersion roce, uint32_t netdev) {
  if (Found slot = find_remembered(gid, roce, netdev); !slot || *slot) return slot;
  const std::lock_guard lock(miss_mutex_);
  if (std::chrono::steady_clock::now() >= next_reread_on_miss_) {
    const auto read = reread();
    next_reread_on_miss_ = std::chrono::steady_clock::now() + kRereadInterval;
    if (!read) return tl::unexpected(read.error());
  }
  return find_remembered(gid, roce, netdev);
}

Result<PortInfo> read_port_with_gids(const std::string& device, unsigned number, const std::string& sysfs) {
  auto port = read_port_info(device, number, sysfs);
  if (!port) return port;
  // Like an InfiniBand port's, an iWARP port's entries need not name a netdev.
  port->is_iwarp = is_iwarp_device(device, sysfs);
  GidTable table(device, number, port->is_iwarp ? LinkLayer::InfiniBand : port->link_layer, sysfs);
  if (const auto read = table.reread(); !read) return tl::unexpected(read.error());
  table.describe(*port);
  return port;
}

}  // namespace madmux
