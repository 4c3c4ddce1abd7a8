#pragma once

// A hand-off's descriptor is a socket in which one message waits, unread: its ticket.

#include "client/socket.hpp"

namespace madmux::client {

// The ticket stays in the socket, even once the hand-off has ended.
int read_ticket(int fd, library::Ticket& ticket);
// For an ID that has ended before the daemon could export it: importing it gives MADMUX_E_TAKEN.
int make_expired_hand_off(const SocketPath& daemon, PrivateFd& hand_off);

}  // namespace madmux::client
