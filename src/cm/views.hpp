#pragma once

// An endpoint, a port or an event as the library's structs show it.

#include "src/cm/endpoint.hpp"
#include "src/core/common/ports.hpp"

namespace madmux::cm {

madmux_port view_port(const PortInfo& port);
madmux_gid_entry view_gid_entry(const GidEntry& entry);

// `port` is null until the endpoint is tied to one.
madmux_info view_endpoint(const Endpoint& endpoint, const PortInfo* port);
madmux_event view_event(const Event& event, const Endpoint& endpoint, const PortInfo* port);
// `psn` is the one that the endpoint's own message has, or will have.
Error view_qp_attr(const Endpoint& endpoint, const PortInfo* port, uint32_t psn, uint32_t qp_state,
                   madmux_qp_attr& attr);

}  // namespace madmux::cm
