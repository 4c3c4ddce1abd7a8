#include "src/core/programs/hand_offs.hpp"

namespace madmux::cm {

bool HandOffs::has_named_qp(const Endpoint& end) const {
  const State state = handshake_.state(end);
  return end.kind == IdKind::Connection && !end.is_sidr() && is_live(state) && state != State::Requested;
}

void HandOffs::give(const Endpoint& end, ClientId hand_off) {
  sessions_.discard_unstarted(end);
  const ProcessId giver = contexts_.at(end.owner).credentials.process;
  ids_.move(end, hand_off);
  for (const Id id : std::set(ids_.owned_by(hand_off))) {
    const Endpoint& given = ids_.at(id);
    if (!given.is_unread_request()) handshake_.delay(given);
    if (has_named_qp(given) && !given.qp_process.is_known())
      ids_.update(given, [&](Endpoint& own) { own.qp_process = giver; });
  }
}

Status HandOffs::take(ClientId caller, const library::Import& wanted, uint64_t shown, Id& taken) {
  const Context *from = contexts_.find(wanted.from), *to = contexts_.find_own(caller, wanted.event_channel);
  if (!to) return MADMUX_E_LOST;
  if (!from || from == to || from->role != (wanted.which == 0 ? Role::HandOff : Role::EventChannel))
    return MADMUX_E_TAKEN;
  const bool holds_it = (shown != 0 && shown == from->cookie) || contexts_.find_own(caller, from->id);
  const std::set<Id>& held = ids_.owned_by(from->id);
  // A hand-off's ID is older than its children.
  const auto found = wanted.which == 0 ? held.begin() : held.find(wanted.which);
  if (!holds_it || found == held.end() || !can_move(ids_.at(*found))) return MADMUX_E_TAKEN;
  const Endpoint& end = ids_.at(*found);
  sessions_.discard_unstarted(end);
  if (const Status refused = receive(to->id, end)) return refused;
  taken = end.id;
  if (from->role == Role::HandOff) contexts_.begin_closing(from->id);
  return 0;
}

Status HandOffs::receive(ClientId receiver, const Endpoint& end) {
  if (contexts_.at(receiver).credentials.in_other_netns && network_.is_in_kernel(end))
    return contexts_.refuse(receiver, Reason::ForeignAddress, MADMUX_E_NAMESPACE);
  // libmadmux's structures cannot hold all the private data that a request on iWARP may have.
  const auto is_too_long = [&](const Endpoint& request) {
    return contexts_.at(receiver).role == Role::Program && handshake_.more_from_peer(request).size != 0;
  };
  if (is_too_long(end)) return contexts_.refuse(receiver, Reason::BadLength, MADMUX_E_TOO_LONG);
  const Binding* binding = bindings_.of(end);
  const uid_t user = contexts_.at(receiver).credentials.uid;
  Refusal full = ids_.check_room_to_move(end, receiver);
  if (binding && binding->user != user && !bindings_.shares().has_room(user, binding->service_id))
    full = Reason::PortLimit;
  if (full) return contexts_.refuse(receiver, *full);
  for (const Id child : std::set(ids_.children_of(end))) {
    if (!is_too_long(ids_.at(child))) continue;
    contexts_.refuse(receiver, Reason::BadLength);
    ids_.erase(ids_.at(child));
  }
  ids_.move(end, receiver);
  if (end.passive && handshake_.state(end) >= State::Accepted)
    ids_.update(end, [](Endpoint& own) { own.is_accepted = true; });
  return 0;
}

}  // namespace madmux::cm
