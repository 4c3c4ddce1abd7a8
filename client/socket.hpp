#pragma once

// Sockets to the daemon. Nothing here waits, and results are 0 or an enum madmux_error.

#include <chrono>

#include "client/private_fd.hpp"
#include "proto/library.hpp"

namespace madmux::client {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
using library::SocketPath;

// How long ending something waits for a daemon that does not run. It finds the call when it is back.
constexpr std::chrono::seconds kPatienceWithNoDaemon{1};

int milliseconds_until(Deadline deadline);  // for poll()

int dial(const SocketPath& path, PrivateFd& socket);
bool is_daemon_listening(const SocketPath& path);
// For a process that cannot dial: sends the daemon a new socket through a hand-off or a door.
int knock(int entrance, PrivateFd& socket);

}  // namespace madmux::client
