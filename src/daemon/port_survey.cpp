#include "src/daemon/port_survey.hpp"

#include "src/base/event_loop.hpp"
#include "src/config/port_choice.hpp"
#include "src/fabric/gid_table.hpp"
#include "src/fabric/kernel_release.hpp"
#include "src/fabric/wire_port.hpp"
#include "src/kernel_cm/event_channel.hpp"

namespace madmux {
namespace {

// The choice outlives the configfs directory through which it was made.
bool kernel_prefers_v1(const PortInfo& port) {
  const auto own = std::ranges::find_if(port.gids, [](const GidEntry& entry) {
    return entry.roce == RoceVersion::V1 && !entry.foreign && !entry.is_default();
  });
  return own != port.gids.end() && kernel::default_gid_index(port, *own) == own->index;
}

}  // namespace

Result<PortInfo> PortSurvey::describe(const PortName& name, Port* port, bool reread_gids) {
  auto info = settings_.simulate ? describe_simulated(name) : port->query(reread_gids);
  if (!info) return info;
  if (info->link_layer == LinkLayer::InfiniBand)
    return add_partitions(name, *info).map([&] { return *info; });
  return add_netdevs(name, *info).and_then([&] { return add_defaults(name, *info); }).map([&] {
    return *info;
  });
}

Result<PortInfo> PortSurvey::describe_kernels(const PortName& name) {
  auto info = read_port_with_gids(name.device, name.number);
  if (!info) return info;
  info->open = false;
  info->by_kernel = true;
  info->packet_lifetime = roce_packet_lifetime(running_kernel_release());
  if (info->link_layer == LinkLayer::InfiniBand)
    return add_partitions(name, *info).map([&] { return *info; });
  if (const auto added = add_netdevs(name, *info); !added) return tl::unexpected(added.error());
  if (!info->is_iwarp) return add_defaults(name, *info).map([&] { return *info; });
  info->gids = netdevs_.value_or(Netdevs{}).addresses_of(*info);
  return info;
}

// The subnet manager changes P_Keys unannounced, so they are read each time. Nor is a routing daemon
// followed.
Result<> PortSurvey::add_partitions(const PortName& name, PortInfo& info) {
  if (monotonic_now() > netdevs_read_at_ + std::chrono::seconds(10)) netdevs_changed();
  if (auto added = add_netdevs(name, info); !added) return added;
  auto pkeys = read_pkeys(info.device, info.number);
  if (!pkeys) return tl::unexpected(pkeys.error());
  info.pkeys = std::move(*pkeys);
  if (netdevs_) netdevs_->add_ipoib(info);
  for (GidEntry& entry : info.gids) {
    if (entry.pkey == 0) continue;
    uint32_t& qkey = qkeys_[entry.netdev_index];
    entry.qkey = qkey = qkey != 0 ? qkey : kernel::ipoib_qkey(entry);
  }
  return {};
}

Result<PortInfo> PortSurvey::describe_simulated(const PortName& name) const {
  PortInfo info = simulated_port_info(name.device, name.number, !settings_.wire_prefix.empty());
  if (settings_.simulated_sysfs.empty()) return info;
  GidTable table(info.device, info.number, info.link_layer, settings_.simulated_sysfs);
  if (const auto read = table.reread(); !read) return tl::unexpected(read.error());
  table.describe(info);
  if (info.gid_slots > 0) return info;
  return fail("{}/gids is missing or empty; make it, or remove \"simulated_sysfs\"",
              port_directory(info.device, info.number, settings_.simulated_sysfs));
}

Result<> PortSurvey::add_netdevs(const PortName& name, PortInfo& info) {
  if (info.simulated) return {};
  if (!netdevs_ || tables_[name] != info.gids) {
    auto fresh = Netdevs::read();
    if (!fresh) return tl::unexpected(fresh.error());
    netdevs_ = std::move(*fresh);
    tables_[name] = info.gids;
    qkeys_.clear();
    netdevs_read_at_ = monotonic_now();
  }
  if (info.link_layer == LinkLayer::Ethernet) netdevs_->describe(info.gids);
  return {};
}

Result<> PortSurvey::add_defaults(const PortName& name, PortInfo& info) const {
  const RoceRule rule = roce_rule_for(settings_, {name.device, info.number});
  RoceDefaults defaults{rule.default_tos,
                        rule.default_version == 1 && !info.by_kernel ? RoceVersion::V1 : RoceVersion::V2};
  if (const std::string sysfs = info.simulated ? settings_.simulated_sysfs : kSysfs; !sysfs.empty()) {
    const auto kernels = read_roce_defaults(info.device, info.number, sysfs);
    if (!kernels) return tl::unexpected(kernels.error());
    if (!*kernels && !info.simulated && kernel_prefers_v1(info)) defaults.version = RoceVersion::V1;
    defaults = kernels->value_or(defaults);
  }
  info.default_tos = defaults.tos;
  info.default_roce = defaults.version;
  return {};
}

}  // namespace madmux
