#pragma once

#include <infiniband/umad.h>

#include "src/base/unique_fd.hpp"
#include "src/fabric/port.hpp"
#include "src/fabric/sysfs.hpp"

namespace madmux {

// Registers as the port's CM agent. Number 0 lets libibumad choose. `kept` may be the descriptor with
// which an earlier run of the daemon registered; a failure leaves it with the caller, for the next try.
Result<std::shared_ptr<Port>> open_umad_port(const std::string& device, unsigned number, UniqueFd& kept);

// Why libibumad has failed with errno `error` to open a port that exists.
Error explain_unopened_umad(const std::string& device, unsigned number, int error,
                            const std::string& sysfs = kSysfs);

// Between an envelope and the address in a umad header. The local GID is a matter for the GID table.
ib_mad_addr_t umad_address_for(const Envelope& envelope, LinkLayer link_layer);
void read_umad_address(const ib_mad_addr_t& address, Envelope& envelope);

}  // namespace madmux
