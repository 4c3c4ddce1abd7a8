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
  if (const Refusal full = ids_.check_room_to_move(key.context, receiver))
    return contexts_.refuse(receiver, *full);
  taken = *held.begin();  // older than its children
  ids_.move(ids_.at(taken), receiver);
  contexts_.begin_closing(key.context);
  return 0;
}

}  // namespace madmux::cm
