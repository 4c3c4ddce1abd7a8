#pragma once

// A hand-off's descriptor is a socket in which one message waits, unread: its ticket. It is protocol 1's
// answer to a hello, so that libraries of both protocols can pass IDs to each other.

#include "client/private_fd.hpp"
#include "proto/library.hpp"

namespace madmux::client {

// The ticket stays in the socket, even if its daemon has died since.
int read_ticket(int fd, library::Welcome& ticket);
// For an ID that has ended before the daemon could export it: importing it gives MADMUX_E_TAKEN.
int make_expired_hand_off(const char* socket_path, PrivateFd& hand_off);

}  // namespace madmux::client
