#include "src/daemon/kernel_ports.hpp"

#include "src/base/log.hpp"
#include "src/config/port_choice.hpp"
#include "src/fabric/sysfs.hpp"

namespace madmux {

Result<> KernelPorts::check(bool reread_gids) {
  if (!netlink_) {
    auto opened = kernel::RdmaNetlink::open();
    if (!opened) return tl::unexpected(opened.error());
    netlink_ = std::move(*opened);
  }
  const auto devices = netlink_->device_indexes();
  if (!devices) return tl::unexpected(devices.error());
  if (reread_gids) survey_.netdevs_changed();
  Result<> outcome;
  for (const auto& [name, info] : std::map(known_)) {
    const auto device = devices->find(name.device);
    if (device == devices->end() || device->second != info.device_index) tell_worker(name, std::nullopt);
  }
  for (const auto& [device, index] : *devices) {
    const auto numbers = list_rdma_ports(device);
    if (!numbers) outcome = tl::unexpected(numbers.error());
    for (const unsigned number : numbers.value_or(std::vector<unsigned>{})) {
      const auto info = describe({device, number}, index, reread_gids);
      info ? tell_worker({device, number}, *info) : void(outcome = tl::unexpected(info.error()));
    }
  }
  return outcome;
}

Result<std::optional<PortInfo>> KernelPorts::describe(const PortName& name, uint32_t device_index,
                                                      bool reread_gids) {
  if (name.number > UINT8_MAX) return std::nullopt;
  if (!kernel_cm_serves(name.device, name.number)) {
    const bool is_ours = settings_.all_devices || any_selects(settings_.ports, name);
    if (!is_ours && !known_.contains(name) && left_out_.insert(name).second) {
      log_info(
          "{}: not served, since ib_cm does not have it; if no other madmuxd holds its device, reload ib_cm",
          name.to_string());
    }
    return std::nullopt;
  }
  if (const auto known = known_.find(name); known != known_.end() && !reread_gids) {
    return read_port_info(name.device, name.number).map([&](const PortInfo& now) {
      PortInfo info = known->second;
      info.active = now.active;
      info.lid = now.lid;
      return std::optional(info);
    });
  }
  return survey_.describe_kernels(name).map([&](PortInfo info) {
    info.device_index = device_index;
    return std::optional(info);
  });
}

void KernelPorts::tell_worker(const PortName& name, const std::optional<PortInfo>& info) {
  const auto known = known_.find(name);
  if (known == known_.end() ? !info : known->second == info) return;
  if (known == known_.end()) log_info("{}: serving programs through the kernel's CM", name.to_string());
  if (!info) log_warning("{}: the kernel's CM no longer has it", name.to_string());
  info ? void(known_[name] = *info) : void(known_.erase(known));
  worker_.post([&ports = ports_, name, info] { ports.set_kernels(name, info); });
}

}  // namespace madmux
