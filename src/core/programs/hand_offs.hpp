#pragma once

#include "src/core/programs/listeners.hpp"
#include "src/core/programs/sessions.hpp"

namespace madmux::cm {

// An ID goes from its giver to a context that only holds it, and from there to the receiver. Each step is one
// change of owner in one transaction, so there is no instant with two owners or none.
class HandOffs {
 public:
  HandOffs(Contexts& contexts, Ids& ids, const Bindings& bindings, Sessions& sessions, const Network& network,
           Handshake& handshake)
      : contexts_(contexts),
        ids_(ids),
        bindings_(bindings),
        sessions_(sessions),
        network_(network),
        handshake_(handshake) {}

  static bool can_move(const Endpoint& end) { return end.kind != IdKind::Raw && end.parent == 0; }
  void give(const Endpoint& end, ClientId hand_off);
  // From a hand-off or an event channel. `shown` is the cookie of the descriptor that came along, or 0.
  Status take(ClientId caller, const library::Import& wanted, uint64_t shown, Id& taken);

 private:
  bool has_named_qp(const Endpoint& end) const;
  Status receive(ClientId receiver, const Endpoint& end);

  Contexts& contexts_;
  Ids& ids_;
  const Bindings& bindings_;
  Sessions& sessions_;
  const Network& network_;
  Handshake& handshake_;
};

}  // namespace madmux::cm
