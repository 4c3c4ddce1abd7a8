#pragma once

// The IDs of the kernel's CM that are not a daemon's: those of NFS, NVMe-oF and plain librdmacm programs.

#include "tools/ctl/daemons.hpp"

namespace madmux::ctl {

// False with --daemon, if every daemon simulates its ports, or if the host has no RDMA device.
bool shows_kernel_ids(const Options& options, const Daemons& daemons);

// The rows of "listeners" or "connections" that pass the filters, with the keys that a daemon's rows have.
// IDs that an answering daemon holds for its clients are left out, since that daemon lists them.
Result<> each_kernel_id(std::string_view command, const Options& options, const Daemons& daemons,
                        const OnRow& on_row);

inline bool is_kernel_id(const Record& row) { return row.has("kernel_state"); }

}  // namespace madmux::ctl
