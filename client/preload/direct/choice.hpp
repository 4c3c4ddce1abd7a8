#pragma once

// Whether a program uses the kernel's CM itself, or goes through the daemon.
//
// A daemon that is set to hold a device keeps the file INSTANCE.holds in its runtime directory, and leaves it
// there when it stops. So the answer is the same while that daemon restarts, and for users whom it refuses.

#include <string>

namespace madmux::preload::direct {

// By MADMUX_THROUGH_DAEMON.
bool is_daemon_asked_for();
// Looks where the environment says. Gives 0 and the file's path, ENOENT if there is none, or why it cannot
// tell.
int find_holds_file(std::string& path);
// The first answer stands for the life of the process, since librdmacm moves IDs between its channels.
bool is_chosen();

}  // namespace madmux::preload::direct
