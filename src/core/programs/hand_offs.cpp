#include "src/core/programs/hand_offs.hpp"

namespace madmux::cm {

Status HandOffs::give(const Endpoint& end, const library::Key& key) {
  if (end.kind == IdKind::Raw || end.is_channel()) return MADMUX_E_STATE;
  const Context* holder = contexts_.find(key, library::ContextRole::HandOff);
  if (!holder || !ids_.owned_by(key.context).empty()) return MADMUX_E_TAKEN;
  if (holder->credentials.uid != contexts_.at(end.owner).credentials.uid) return MADMUX_E_DENIED;
  sessions_.discard_unstarted(end);
  ids_.move(end, key.context);
  for (const Id id : ids_.owned_by(key.context)) {
    if (!ids_.at(id).is_unread_request()) handshake_.delay(ids_.at(id));
  }
  return 0;
}

Status HandOffs::take(ClientId receiver, const library::Key& key, Id& taken) {
  const std::set<Id>& held = ids_.owned_by(key.context);
  if (!contexts_.find(key, library::ContextRole::HandOff) || held.empty()) return MADMUX_E_TAKEN;
  const Id oldest = *held.begin();  // older than its children
  if (const Status full = receive(receiver, ids_.at(oldest))) return full;
  taken = oldest;
  contexts_.begin_closing(key.context);
  return 0;
}

Status HandOffs::inherit(ClientId receiver, const library::Key& parent, Id id) {
  const Endpoint* end = ids_.find(id);
  if (!contexts_.find_heritable(parent) || !end || end->owner != parent.context || end->owner == receiver ||
      end->parent != 0 || end->kind == IdKind::Raw) {
    return MADMUX_E_TAKEN;
  }
  sessions_.discard_unstarted(*end);
  return receive(receiver, *end);
}

Status HandOffs::receive(ClientId receiver, const Endpoint& end) {
  if (contexts_.at(receiver).credentials.is_elsewhere && network_.is_in_kernel(end))
    return contexts_.refuse(receiver, Reason::ForeignAddress, MADMUX_E_NAMESPACE);
  const Binding* binding = bindings_.of(end);
  const uid_t user = contexts_.at(receiver).credentials.uid;
  Refusal full = ids_.check_room_to_move(end, receiver);
  if (binding && binding->user != user && !bindings_.shares().has_room(user, binding->service_id))
    full = Reason::PortLimit;
  if (full) return contexts_.refuse(receiver, *full);
  ids_.move(end, receiver);
  return 0;
}

Status HandOffs::give_back(const Endpoint& request, Id listener) {
  if (handshake_.state(request) != State::Requested || !listeners_.can_take_back(listener, request) ||
      listener > request.id || ids_.at(listener).owner != request.owner ||
      contexts_.at(request.owner).taken_event != 0) {
    return MADMUX_E_STATE;
  }
  madmux_info info{};
  handshake_.describe(request, info);
  ids_.update(request, [&](Endpoint& unread) { unread.parent = listener; });
  events_.post(request, {MADMUX_EVENT_REQUEST, 0, PeerMessage{info.peer, {}, 0}});
  return 0;
}

}  // namespace madmux::cm
