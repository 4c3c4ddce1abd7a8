#pragma once

#include "src/core/handshake/connection.hpp"

namespace madmux::cm {

// `psn` is the one that this end's message will have, if it has not been made yet.
Status fill_qp_attr(const Connection& connection, const PortInfo& port, uint32_t psn, uint32_t qp_state,
                    madmux_qp_attr& attr);

}  // namespace madmux::cm
