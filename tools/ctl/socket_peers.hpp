#pragma once

#include <sys/types.h>

#include <unordered_map>

namespace madmux::ctl {

// From the inode of each connected Unix socket to that of its other end. The kernel lists sockets by network
// namespace, so this visits each namespace that it may enter. Empty on a kernel without unix_diag.
std::unordered_map<ino_t, ino_t> unix_socket_peers();

}  // namespace madmux::ctl
