#pragma once

// A restarted daemon keeps a context for as long as its process lives, so it must hear of one that was closed
// while the link was down.

#include "client/socket.hpp"

namespace madmux::client {

// Closes the context over a new socket. If the daemon is down, the close stays pending.
void send_close(const DaemonAddress& daemon, const library::Key& key, bool may_wait);
void send_pending_closes(bool may_wait);

}  // namespace madmux::client
