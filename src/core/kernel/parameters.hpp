#pragma once

// Between what a program gives and gets, and what the kernel's CM takes and gives. Here iWARP is made to look
// like the other transports.

#include "src/core/kernel/handshake.hpp"

namespace madmux::kernel {

void fill_rejection(const madmux_reject_params& params, Command& command);
// With at least `size` bytes of private data, as a CM message has.
madmux_conn_params padded(madmux_conn_params params, uint8_t size);
cm::Event failure_of(const Connection& connection, const CmEvent& event);
void take_facts(const Facts& facts, const PortInfo& port, cm::Resolution& way);
// Once the peer's QP is known.
cm::Status fill_qp_attr(const Connection& connection, const PortInfo& port, uint32_t qp_state,
                        madmux_qp_attr& attr);

}  // namespace madmux::kernel
