#pragma once

// madmux_rdma_export() and madmux_rdma_import() on the kernel's CM. Each gives 0 or an errno. Whatever can
// fail, short of memory running out, comes before the ID moves.

#include <madmux/rdmacm_abi.h>

#include "client/preload/direct/ids.hpp"

namespace madmux::preload::direct {

int export_id(int channel, Handle handle, madmux_rdma_transfer& transfer);
// The ID is new, and becomes a stand-in: for the listener, or for the one that the request came to.
int import_id(int channel, Handle handle, madmux_rdma_transfer& transfer);

}  // namespace madmux::preload::direct
