#include "src/config/summary.hpp"

#include <fmt/ranges.h>

#include "src/base/text.hpp"

namespace madmux {
namespace {

std::string shown(const std::string& path, const SocketAccess& access) {
  return fmt::format("{}, mode {:04o}{}", path, access.mode,
                     access.group ? fmt::format(", group {}", *access.group) : "");
}

std::string shown(const std::vector<GidPrefix>& prefixes) {
  std::string text;
  for (const GidPrefix& prefix : prefixes) text += (text.empty() ? "" : " ") + prefix.to_string();
  return text.empty() ? "none" : text;
}

std::string shown(const PolicyRule& rule) {
  std::string text;
  if (!rule.users.empty()) text += fmt::format("users {}, ", fmt::join(rule.users, " "));
  if (!rule.groups.empty()) text += fmt::format("groups {}, ", fmt::join(rule.groups, " "));
  if (text.empty()) text = "everybody, ";
  text += rule.gid_prefixes ? "GIDs " + shown(*rule.gid_prefixes) : "any GID";
  if (rule.max_clients != SIZE_MAX) text += fmt::format(", {} clients", rule.max_clients);
  if (rule.max_connections != SIZE_MAX) text += fmt::format(", {} connections", rule.max_connections);
  return text;
}

std::string shown(const RoceRule& rule) {
  std::string ports;
  for (const PortName& port : rule.ports) ports += " " + port.to_string();
  return fmt::format("TOS {} and v{} by default on{}", rule.default_tos, rule.default_version,
                     ports.empty() ? " every port" : ports);
}

}  // namespace

std::string summarize(const Settings& settings) {
  std::string text;
  const auto line = [&](const std::string& topic, const std::string& value) {
    text += printable(fmt::format("  {:<18} {}", topic + ':', value)) + '\n';
  };
  for (const PortName& port : settings.ports) {
    line(fmt::format("{} port {}{}", port.device, port.number, settings.simulate ? " (simulated)" : ""),
         shown(settings.guest_socket_path(port), settings.guest_socket));
  }
  if (settings.all_devices)
    line("every port", shown(settings.socket_prefix + "-DEVICE-PORT", settings.guest_socket));
  if (!settings.simulate && (settings.all_devices || !settings.ports.empty()))
    line("kernel's CM", fmt::format("on those devices, {}", kKernelCmLoss));
  if (settings.kernel_cm) line("ports not held", "programs only, through the kernel's CM");
  line("programs", shown(settings.runtime_file("cm"), settings.program_socket));
  line("operator", shown(settings.runtime_file("ctl"), settings.control_socket));
  line("managed addresses", shown(settings.managed_prefixes));
  for (const auto& [prefix, netdev] : settings.managed_netdevs) line("  on " + netdev, prefix.to_string());
  for (const RoceRule& rule : settings.roce) line("RoCE", shown(rule));
  line("return timeout", fmt::format("{} s", settings.return_timeout.count()));
  const Limits& limits = settings.limits;
  line("in all", fmt::format("{} clients, {} connections", limits.clients, limits.connections));
  line("for each client", fmt::format("{} GIDs, {} connections, {} queued MADs", limits.gids_per_client,
                                      limits.connections_per_client, limits.queued_mads));
  if (settings.policy.empty()) line("policy", "whoever can open a socket, any GID");
  for (size_t i = 0; i < settings.policy.size(); ++i)
    line(fmt::format("rule {}", i + 1), shown(settings.policy[i]));
  return text;
}

}  // namespace madmux
