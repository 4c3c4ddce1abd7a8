#pragma once

#include "src/core/programs/call_logs.hpp"
#include "src/core/programs/connections.hpp"
#include "src/core/programs/hand_offs.hpp"
#include "src/core/programs/id_setup.hpp"

namespace madmux::cm {

// All that programs own. A protocol turns requests into calls on its parts; what spans several is here.
class Programs {
  const PortTable& ports_;
  Handshake& handshake_;
  bool ports_changed_ = false;

 public:
  Programs(SavedTables& tables, const PortTable& ports, const Limits& limits, Accounts& accounts,
           Numbers& numbers, Handshake& handshake, ContextEvents& outputs);

  const Endpoint* find(ClientId context, Id id) const;  // null unless the context owns it, and knows of it
  State state_of(Id id) const { return handshake_.state(ids.at(id)); }
  madmux_info query(const Endpoint& end) const;
  Status qp_attr(const Endpoint& end, uint32_t qp_state, madmux_qp_attr& attr) const;
  madmux_event view(const Event& event) const;
  Status take_event(ClientId context, madmux_event& taken);
  Status view_taken_event(ClientId context, madmux_event& taken) const;
  void return_event(ClientId context);  // the program never saw the one that it took last

  void ports_changed() { ports_changed_ = true; }
  bool has_work() const { return ports_changed_ || contexts.next_closing() != kNoClient; }
  void work();  // a bounded amount
  // After a restart, once the IDs are linked and the handshake knows them. False if the state is
  // contradictory.
  bool link();

  Contexts contexts;
  CallLogs calls;
  Ids ids;
  EventQueues events;
  Bindings bindings;
  Listeners listeners;
  Sessions sessions;
  Connections connections;
  IdSetup setup;
  HandOffs hand_offs;

 private:
  const PortInfo* port_of(const Endpoint& end) const {
    return end.port == kNoPort ? nullptr : &ports_.at(end.port);
  }
  void end_stranded();
};

}  // namespace madmux::cm
