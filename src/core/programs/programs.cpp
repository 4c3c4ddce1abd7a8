#include "src/core/programs/programs.hpp"

#include "src/core/programs/views.hpp"

namespace madmux::cm {

Programs::Programs(SavedTables& tables, const PortTable& ports, const Limits& limits, Accounts& accounts,
                   Numbers& numbers, Network& network, Handshake& handshake, ContextEvents& outputs,
                   IdLifecycle& lifecycle, const Instant& now)
    : ports_(ports),
      handshake_(handshake),
      contexts(tables, accounts, outputs),
      calls(tables, numbers),
      ids(tables, contexts, numbers, limits, lifecycle),
      events(tables, contexts, ids, numbers, outputs),
      bindings(tables, ids),
      source_ports(ids, bindings, numbers),
      listeners(tables, contexts, ids, bindings, network),
      sessions(tables, contexts, ids, events, handshake, numbers),
      connections(contexts, ids, events, listeners, sessions, source_ports, handshake),
      setup(ports, contexts, ids, bindings, source_ports, network, handshake, numbers, now),
      hand_offs(contexts, ids, bindings, sessions, network, handshake),
      addresses(tables, ports, ids, events, connections, numbers),
      notes(tables, ports, contexts, ids, events, limits, now),
      memberships(tables, ports, contexts, ids, events, connections, numbers, limits, now) {}

const Endpoint* Programs::find(ClientId caller, Id id) const {
  const Endpoint* end = ids.find(id);
  return end && contexts.may_act_for(caller, end->owner) && !end->is_unread_request() ? end : nullptr;
}

madmux_info Programs::query(const Endpoint& end) const {
  madmux_info info = view_endpoint(end, port_of(end));
  handshake_.describe(end, info);
  info.state = static_cast<uint8_t>(handshake_.state(end));
  if (end.kind == IdKind::Session) info.channel_count = static_cast<uint32_t>(ids.children_of(end).size());
  return info;
}

Status Programs::qp_attr(const Endpoint& end, uint32_t qp_state, madmux_qp_attr& attr) const {
  if (handshake_.state(end) > State::Established && !end.is_sidr()) return MADMUX_E_STATE;
  if (qp_state < MADMUX_QPS_INIT || qp_state > MADMUX_QPS_RTS) return MADMUX_E_INVALID;
  return end.port == kNoPort || end.kind == IdKind::Raw ? MADMUX_E_STATE
                                                        : handshake_.qp_attr(end, qp_state, attr);
}

madmux_event Programs::view(const Event& event) const {
  const Endpoint& end = ids.at(event.id);
  return view_event(event, end, port_of(end));
}

void Programs::abandon(ClientId context) {
  const auto is_up = [this](Id id) { return state_of(id) == State::Established; };
  for (const Id id : std::set(ids.owned_by(context))) {
    const Endpoint* end = ids.find(id);
    if (!end || std::ranges::any_of(ids.children_of(*end), is_up)) continue;  // a session may be growing
    if (end->kind == IdKind::Raw || !is_up(id)) connections.destroy(*end);
  }
}

void Programs::work() {
  for (size_t step = 0; step < kStepsPerTurn && contexts.has_closing(); ++step) {
    const ClientId context = contexts.next_closing();
    const std::set<Id>& left = ids.owned_by(context);
    if (left.empty()) calls.erase(context);
    left.empty() ? contexts.erase(context) : connections.destroy(ids.at(*left.begin()));
  }
}

void Programs::check(Flaws& flaws) {
  calls.check(flaws, contexts);
  bindings.check(flaws);
  listeners.check(flaws);
  sessions.check(flaws);
  events.check(flaws);
  notes.check(flaws);
  memberships.check(flaws);
  addresses.check(flaws);
  ids.check_each(flaws, [this](const Endpoint& end) -> BrokenRule {
    if ((end.state == State::Bound || end.state == State::Listening) && !bindings.of(end))
      return "its binding is missing";
    return SourcePorts::is_sound(end) ? kSound : "its source port is none that the daemon would have picked";
  });
}

void Programs::link() {
  contexts.link();
  ids.link();
  bindings.link();
  source_ports.link();
  sessions.link();
  events.link();
  notes.link();
  memberships.link();
  addresses.ports_changed();
}

}  // namespace madmux::cm
