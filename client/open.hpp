#pragma once

// Finding the daemon, and opening a context on it. MADMUX_PENDING counts as success.

#include "client/context.hpp"

namespace madmux::client {

using Context = std::unique_ptr<madmux_context>;

int open_at(const madmux_options& options, const Link::Target& target, Context& context);
// On the daemon that the options or the environment choose.
int open_chosen(const madmux_options& options, Context& context);
// On the daemon that the hand-off came from.
int open_for(int hand_off, const library::Ticket& ticket, const madmux_options& options, Context& context);
// Whether a daemon has left its socket in the runtime directory, as one does that was killed.
bool daemon_has_left_socket();

}  // namespace madmux::client
