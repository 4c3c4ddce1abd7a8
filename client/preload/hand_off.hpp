#pragma once

// How an ID passes to another channel or process. Each is called with the ServedDevice's lock, and gives 0 or
// an errno. A listener's unread requests go along.

#include <madmux/rdmacm_abi.h>

#include "client/preload/id.hpp"

namespace madmux::preload {

int export_id(DaemonLink& daemon, Id& id, madmux_rdma_transfer& transfer);
// The ID is new. It becomes the listener, or stands in for the one that the request came to.
int import_id(DaemonLink& daemon, Id& id, madmux_rdma_transfer& transfer);
// `fd` is the ID's present channel. The child of a fork() shows that to the daemon, as it would to Linux.
int migrate_id(DaemonLink& daemon, Id& id, int fd, ServedChannel& to);

}  // namespace madmux::preload
