#pragma once

// A restarted daemon keeps a context for as long as its process lives, so it must hear of one that was closed
// while the link was down.

#include "client/socket.hpp"

namespace madmux::client {

// If the daemon is down, the farewell stays owed.
void say_farewell(const SocketPath& path, const library::Key& key);
void say_owed_farewells();

}  // namespace madmux::client
