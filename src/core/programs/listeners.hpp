#pragma once

#include "src/core/programs/bindings.hpp"
#include "src/core/programs/handshake.hpp"

namespace madmux::cm {

struct Listener {
  uint32_t backlog = 0;
  static void members(auto& io, auto& self) { io(self.backlog); }
};

// The IDs that listen. A listener's children are its unread requests, and its backlog bounds them.
class Listeners {
 public:
  Listeners(SavedTables& tables, const Contexts& contexts, Ids& ids, const Bindings& bindings,
            Network& network)
      : listeners_(tables, Table::Listener),
        contexts_(contexts),
        ids_(ids),
        bindings_(bindings),
        network_(network) {}

  Status listen(const Endpoint& end, uint32_t backlog);
  void stop(const Endpoint& end) { listeners_.erase(end.id); }
  bool has_room(Id listener) const;  // false if it does not listen any more
  // The kernel's peer will not ask again, so such a request needs no room.
  const Endpoint* find(const Arrival& arrival) const;
  Admission admit(const Arrival& arrival) const;
  const Endpoint* open_request(const Arrival& arrival);
  const std::map<Id, Listener>& all() const { return listeners_.all(); }
  void check(Flaws& flaws);

 private:
  SavedMap<Listener> listeners_;
  const Contexts& contexts_;
  Ids& ids_;
  const Bindings& bindings_;
  Network& network_;
};

}  // namespace madmux::cm
