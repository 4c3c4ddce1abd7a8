#pragma once

#include "src/fabric/port.hpp"

namespace madmux {

PortInfo simulated_port_info(const std::string& device, unsigned number, bool has_wire);

// Connects to the SOCK_SEQPACKET socket on which a test plays the rest of the fabric.
Result<std::shared_ptr<Port>> open_wire_port(const PortInfo& info, const std::string& path);

}  // namespace madmux
