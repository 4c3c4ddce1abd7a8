#pragma once

// Between what a program gives and gets, and what the kernel's CM takes and gives. Here iWARP is made to look
// like the other transports.

#include "src/core/kernel/handshake.hpp"

namespace madmux::kernel {

void fill_rejection(const RejectParams& params, Command& command);
// With at least `size` bytes of private data, as a CM message has.
ConnParams padded(ConnParams params, uint8_t size);
cm::Event failure_of(const CmEvent& event, uint8_t least_data);  // a rejection is padded to that
void take_facts(const Facts& facts, const PortInfo& port, cm::Resolution& way);
// Once the peer's QP is known.
cm::Status fill_qp_attr(const Connection& connection, const PortInfo& port, uint32_t qp_state,
                        madmux_qp_attr& attr);

}  // namespace madmux::kernel
