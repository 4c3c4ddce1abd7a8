#pragma once

#include "src/core/programs/sessions.hpp"

namespace madmux::cm {

// An ID goes from its giver to a context that only holds it, and from there to the receiver. Each step is one
// change of owner in one turn, so there is no instant with two owners or none.
class HandOffs {
 public:
  HandOffs(Contexts& contexts, Ids& ids, Sessions& sessions, Handshake& handshake)
      : contexts_(contexts), ids_(ids), sessions_(sessions), handshake_(handshake) {}

  Status give(const Endpoint& end, const library::Key& key);
  Status take(ClientId receiver, const library::Key& key, Id& taken);

 private:
  Contexts& contexts_;
  Ids& ids_;
  Sessions& sessions_;
  Handshake& handshake_;
};

}  // namespace madmux::cm
