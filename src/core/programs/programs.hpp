#pragma once

#include "src/core/programs/address_watch.hpp"
#include "src/core/programs/call_logs.hpp"
#include "src/core/programs/hand_offs.hpp"
#include "src/core/programs/id_setup.hpp"
#include "src/core/programs/memberships.hpp"
#include "src/core/programs/notes.hpp"

namespace madmux::cm {

// All that programs own. A protocol turns requests into calls on its parts; what spans several is here.
class Programs {
  const PortTable& ports_;
  Handshake& handshake_;

 public:
  Programs(SavedTables& tables, const PortTable& ports, const Limits& limits, Accounts& accounts,
           Numbers& numbers, Network& network, Handshake& handshake, ContextEvents& outputs,
           IdLifecycle& lifecycle, const Instant& now);

  const Endpoint* find(ClientId caller,
                       Id id) const;  // null unless the caller may act on it, and knows of it
  State state_of(Id id) const { return handshake_.state(ids.at(id)); }
  size_t private_data_room(const Endpoint& end) const { return handshake_.traits(end).room_for(end); }
  MoreConnData more_from_peer(const Endpoint& end) const { return handshake_.more_from_peer(end); }
  madmux_info query(const Endpoint& end) const;
  Status qp_attr(const Endpoint& end, uint32_t qp_state, madmux_qp_attr& attr) const;
  madmux_event view(const Event& event) const;
  // Nobody can call on its IDs any more. Only their QPs go on, and so only established connections stay.
  void abandon(ClientId context);

  bool has_work() const { return contexts.has_closing(); }
  void work();  // a bounded amount
  // After a restart. The first comes once the contexts, the IDs and their connections have been checked.
  void check(Flaws& flaws);
  void link();

  Contexts contexts;
  CallLogs calls;
  Ids ids;
  EventQueues events;
  Bindings bindings;
  SourcePorts source_ports;
  Listeners listeners;
  Sessions sessions;
  Connections connections;
  IdSetup setup;
  HandOffs hand_offs;
  AddressWatch addresses;
  Notes notes;
  Memberships memberships;

 private:
  const PortInfo* port_of(const Endpoint& end) const {
    return end.port == kNoPort ? nullptr : &ports_.at(end.port);
  }
};

}  // namespace madmux::cm
