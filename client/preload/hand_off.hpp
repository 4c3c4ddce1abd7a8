#pragma once

// How an ID passes between processes. Each is called with the Device's lock, lets go of it while it waits for
// the daemon, and gives 0 or an errno.

#include <madmux/rdmacm_abi.h>

#include "client/preload/id_table.hpp"

namespace madmux::preload {

int export_id(Daemon& daemon, IdTable& ids, Handle handle, madmux_rdma_transfer& transfer);
// The ID is new. It becomes the listener, or stands in for the one that the request came to.
int import_id(Daemon& daemon, IdTable& ids, Handle handle, madmux_rdma_transfer& transfer);
// Takes the ID, and its unread requests, from the context of the process that forked this one.
int inherit_id(Daemon& daemon, IdTable& ids, Handle handle, const ParentContext& parent);

}  // namespace madmux::preload
