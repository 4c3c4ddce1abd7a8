#pragma once

// From the ports as the operator wrote them to those of the host. An entry's device may be a shell pattern,
// and may end in -PORT, as ports are shown.

#include <set>

#include "src/config/settings.hpp"

namespace madmux {

using HostPorts = std::set<std::pair<std::string, unsigned>>;

bool is_pattern(const PortName& entry);
bool selects(const PortName& entry, const PortName& port);
bool any_selects(const std::vector<PortName>& entries, const PortName& port);
std::string as_written(const PortName& entry);  // DEVICE, or DEVICE:PORT

struct PortChoice {
  // With each plain name that matches nothing, since its socket must be there before its device.
  std::set<PortName> ports;
  std::vector<PortName> unmatched;
};
PortChoice choose_ports(const Settings& settings, const HostPorts& present);
std::string explain_unmatched(const PortName& entry, const HostPorts& present);

RoceRule roce_rule_for(const Settings& settings, const PortName& port);

}  // namespace madmux
