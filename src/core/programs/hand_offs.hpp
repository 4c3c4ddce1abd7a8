#pragma once

#include "src/core/programs/listeners.hpp"
#include "src/core/programs/sessions.hpp"

namespace madmux::cm {

// An ID goes from its giver to a context that only holds it, and from there to the receiver. Each step is one
// change of owner in one turn, so there is no instant with two owners or none.
class HandOffs {
 public:
  HandOffs(Contexts& contexts, Ids& ids, EventQueues& events, const Bindings& bindings,
           const Listeners& listeners, Sessions& sessions, const Network& network, Handshake& handshake)
      : contexts_(contexts),
        ids_(ids),
        events_(events),
        bindings_(bindings),
        listeners_(listeners),
        sessions_(sessions),
        network_(network),
        handshake_(handshake) {}

  Status give(const Endpoint& end, const library::Key& key);
  Status take(ClientId receiver, const library::Key& key, Id& taken);
  // Straight from the context of the process that forked the receiver.
  Status inherit(ClientId receiver, const library::Key& parent, Id id);
  // Makes a request unread again, so that it travels with its listener.
  Status give_back(const Endpoint& request, Id listener);

 private:
  Status receive(ClientId receiver, const Endpoint& end);

  Contexts& contexts_;
  Ids& ids_;
  EventQueues& events_;
  const Bindings& bindings_;
  const Listeners& listeners_;
  Sessions& sessions_;
  const Network& network_;
  Handshake& handshake_;
};

}  // namespace madmux::cm
