#include "client/preload/id_table.hpp"

namespace madmux::preload {

Handle IdTable::create(madmux_port_space space, madmux_qp_type qp_type, ServedChannel& channel) {
  const auto handle = static_cast<Handle>(free_handles_.empty() ? ids_.size() : *free_handles_.begin());
  ids_.try_emplace(handle, daemon_, handle, channel, space, qp_type);
  free_handles_.erase(handle);
  channel.ids.insert(handle);
  return handle;
}

int IdTable::look_up(const ServedChannel& channel, Handle handle, Id*& id) {
  const auto found = ids_.find(handle);
  if (found == ids_.end()) return ENOENT;
  id = &found->second;
  return &id->channel() == &channel ? 0 : EINVAL;
}

void IdTable::forget(Handle handle) {
  free_handles_.insert(handle);
  Id& id = at(handle);
  id.disown();
  id.channel().ids.erase(handle);
  for (const Handle group : id.groups) groups_.erase(group);
  ids_.erase(handle);
}

int IdTable::add_group(Handle owner, uint64_t uid, const library::GroupBody& wish, Handle& group) {
  while (groups_.contains(++last_group_)) continue;
  rdma_ucm_event_resp names{};
  std::tie(names.uid, names.id) = std::pair(uid, group = last_group_);
  Group& added = groups_[group];
  std::tie(added.owner, added.wish) = std::pair(owner, wish);
  const int error = at(owner).join(added.membership, added.wish, names);
  error == 0 ? void(at(owner).groups.insert(group)) : void(groups_.erase(group));
  return error;
}

int IdTable::leave_group(const ServedChannel& channel, Handle group, uint32_t& events_reported) {
  const auto found = groups_.find(group);
  if (found == groups_.end()) return ENOENT;
  Id* owner = nullptr;
  if (const int error = look_up(channel, found->second.owner, owner)) return error;
  owner->leave(found->second.wish);
  owner->groups.erase(group);
  events_reported = found->second.events_reported;
  groups_.erase(found);
  return 0;
}

}  // namespace madmux::preload
