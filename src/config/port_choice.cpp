#include "src/config/port_choice.hpp"

#include <fmt/ranges.h>
#include <fnmatch.h>

namespace madmux {
namespace {

bool fits(const std::string& pattern, const std::string& device) {
  return ::fnmatch(pattern.c_str(), device.c_str(), FNM_NOESCAPE) == 0;
}

bool selects_by_device(const PortName& entry, const PortName& port) {
  return (entry.number == port.number || entry.number == 0) && fits(entry.device, port.device);
}

bool selects_as_shown(const PortName& entry, const PortName& port) {
  const std::string suffix = fmt::format("-{}", port.number);
  return entry.device.ends_with(suffix) &&
         fits(entry.device.substr(0, entry.device.size() - suffix.size()), port.device);
}

}  // namespace

bool is_pattern(const PortName& entry) { return entry.device.find_first_of("*?[") != std::string::npos; }

bool selects(const PortName& entry, const PortName& port) {
  return selects_by_device(entry, port) || selects_as_shown(entry, port);
}

bool any_selects(const std::vector<PortName>& entries, const PortName& port) {
  return std::ranges::any_of(entries, [&](const PortName& entry) { return selects(entry, port); });
}

std::string as_written(const PortName& entry) {
  return entry.number == 1 ? entry.device : fmt::format("{}:{}", entry.device, entry.number);
}

PortChoice choose_ports(const Settings& settings, const HostPorts& present) {
  PortChoice choice;
  for (const PortName& entry : settings.ports) {
    std::set<PortName> by_device, as_shown;
    for (const auto& [device, number] : present) {
      if (selects_by_device(entry, {device, number})) by_device.insert({device, entry.number});
      if (selects_as_shown(entry, {device, number})) as_shown.insert({device, number});
    }
    std::set<PortName>& found = by_device.empty() ? as_shown : by_device;
    // A simulation makes up what is named.
    if (found.empty() && (is_pattern(entry) || !settings.simulate)) choice.unmatched.push_back(entry);
    if (found.empty() && !is_pattern(entry)) choice.ports.insert(entry);
    choice.ports.merge(found);
  }
  for (const auto& [device, number] : present) {
    if (settings.all_devices && !settings.simulate && !choice.ports.contains({device, 0}))
      choice.ports.insert({device, number});
  }
  return choice;
}

std::string explain_unmatched(const PortName& entry, const HostPorts& present) {
  std::vector<std::string> names;
  for (const auto& [device, number] : present) names.push_back(fmt::format("{}:{}", device, number));
  return fmt::format("\"{}\" matches no device's port; this host has {}", as_written(entry),
                     names.empty() ? "none" : fmt::to_string(fmt::join(names, ", ")));
}

RoceRule roce_rule_for(const Settings& settings, const PortName& port) {
  const auto found = std::ranges::find_if(settings.roce, [&](const RoceRule& rule) {
    return rule.ports.empty() || any_selects(rule.ports, port);
  });
  return found == settings.roce.end() ? RoceRule{} : *found;
}

}  // namespace madmux
