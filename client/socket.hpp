#pragma once

// Messages on a socket to the daemon. Results are 0, an enum madmux_error, or one of the two below.

#include <chrono>

#include "client/private_fd.hpp"
#include "proto/library.hpp"

namespace madmux::client {

constexpr int kHungUp = 1, kTimedOut = 2;

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
using SocketPath = std::array<char, sizeof(library::Welcome::socket_path)>;

int milliseconds_until(Deadline deadline);  // for poll()
void pause_before_retry();

// kHungUp if the daemon is there, but takes no socket now.
int dial(const SocketPath& path, PrivateFd& socket);
int send_request(int socket, const library::Request& request);
// `flags` may have MSG_PEEK.
int receive_reply(int socket, library::Reply& reply, Deadline deadline, int flags = 0);

// Dials and says hello as a new program or hand-off. A hand-off's reply stays in the socket, as its ticket.
// With `await_restart` it waits for a daemon that is restarting.
int introduce(const SocketPath& path, library::ContextRole role, bool await_restart, Deadline deadline,
              PrivateFd& socket, library::Welcome& welcome);

}  // namespace madmux::client
