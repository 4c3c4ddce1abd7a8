#include "src/core/programs/ids.hpp"

namespace madmux::cm {
namespace {

template <typename Key>
void set_membership(std::map<Key, std::set<Id>>& groups, const Key& key, Id id, bool member) {
  std::set<Id>& group = groups[key];
  if (member) group.insert(id);
  if (!member) group.erase(id);
  if (group.empty()) groups.erase(key);
}

bool fits_kind(const Endpoint& end) {
  const State state = end.state;
  const bool is_top = end.parent == 0 && !end.passive;
  switch (end.kind) {
    case IdKind::Connection:
      return state == State::Resolved || state == State::Closed || (is_top && state <= State::Bound);
    case IdKind::Listener: return is_top && (state == State::Listening || state == State::Closed);
    case IdKind::Session: return is_top && state >= State::Connecting && state <= State::Closed;
    case IdKind::Raw: return is_top && state == State::Established;
  }
  return false;
}

}  // namespace

void Ids::index(const Endpoint& end, bool present) {
  set_membership(by_owner_, end.owner, end.id, present);
  if (end.parent != 0) set_membership(by_parent_, end.parent, end.id, present);
  if (end.qp_process.is_known())
    present ? void(apart_from_qp_.insert(end.id)) : void(apart_from_qp_.erase(end.id));
  // Raw endpoints, like guests, stay registered while their device is away.
  if (end.port != kNoPort && end.kind != IdKind::Raw && !end.finished)
    set_membership(by_address_, {end.port, end.source_gid(), scope_of(end.source_gid(), end.netdev)}, end.id,
                   present);
}

Charge Ids::charge_for(const Endpoint& end) const {
  Account& account = contexts_.at(end.owner).account();
  return end.half_open ? account.charge_peer(end.destination_gid()) : account.charge();
}

bool Ids::has_room(ClientId owner, size_t count) const {
  return !limits_.short_of_memory && !contexts_.at(owner).account().check_room(limits_, count) &&
         all().size() + count <= limits_.connections;
}

const Endpoint* Ids::add(ClientId owner, Endpoint endpoint, Id chosen) {
  const Context& context = contexts_.at(owner);
  const Account& account = context.account();
  Refusal full = endpoint.half_open ? account.check_room_for(endpoint.destination_gid(), limits_)
                                    : account.check_room(limits_);
  if (!full && all().size() >= limits_.connections) full = Reason::ConnectionLimit;
  if (limits_.short_of_memory) full = Reason::OutOfMemory;
  if (full) {
    contexts_.refuse(owner, *full);
    return nullptr;
  }
  const Id id = endpoint.id = chosen != 0 ? chosen : numbers_.next();
  endpoint.owner = owner;
  endpoint.creator = context.credentials.process;
  endpoint.charge = charge_for(endpoint);
  const Endpoint& added = ids_.put(id, std::move(endpoint));
  index(added, true);
  return &added;
}

Status Ids::check_room_to_settle(const Endpoint& end) {
  const Refusal full = end.half_open ? end.charge.account().check_room(limits_) : Refusal{};
  return full ? contexts_.refuse(end.owner, *full) : 0;
}

void Ids::settle(const Endpoint& end) {
  if (!end.half_open) return;
  Endpoint& settled = ids_.edit(end.id);
  settled.half_open = false;
  settled.charge = charge_for(settled);
}

void Ids::close(const Endpoint& end) {
  if (end.state == State::Closed) return;
  set_state(end, State::Closed);
  lifecycle_.id_closed(end);
}

void Ids::erase(const Endpoint& end) {
  update(end, [](Endpoint& changed) { changed.finished = true; });  // so its children cause it no event
  while (!children_of(end).empty()) erase(at(*children_of(end).begin()));
  close(end);
  lifecycle_.id_erased(end);
  index(end, false);
  ids_.erase(end.id);
}

Refusal Ids::check_room_to_move(const Endpoint& end, ClientId to) const {
  if (contexts_.at(to).client() == contexts_.at(end.owner).client()) return {};
  std::set<Id> moving = children_of(end);
  moving.insert(end.id);
  const size_t half_open = std::ranges::count_if(moving, [this](Id id) { return at(id).half_open; });
  return contexts_.at(to).account().check_room_to_take(contexts_.at(end.owner).account(),
                                                       moving.size() - half_open, half_open, limits_);
}

void Ids::move(const Endpoint& end, ClientId to) {
  const ClientId from = end.owner;
  update(end, [&](Endpoint& changed) {
    changed.owner = to;
    changed.charge = charge_for(changed);
  });
  lifecycle_.id_moved(end, from);
  for (const Id child : std::set(children_of(end))) move(at(child), to);
}

void Ids::check(Flaws& flaws, const PortTable& ports) {
  ids_.check(flaws, [&](Id id, Endpoint& end) -> BrokenRule {
    end.id = id;
    if (!numbers_.has_given(id)) return "its number was never given out";
    if (!contexts_.all().contains(end.owner)) return "its owner is missing";
    if (!fits_kind(end)) return "its state does not fit its kind";
    if (end.roce > RoceVersion::V2) return "its RoCE version is out of range";
    const bool needs_port = end.state >= State::Resolved && end.kind != IdKind::Listener;
    if (end.port == kNoPort ? needs_port : !ports.contains(end.port)) return "its port is missing";
    if (end.qp_process.is_known() && (end.kind != IdKind::Connection || end.state < State::Resolved))
      return "it has a QP and no connection";
    const Endpoint* parent = end.parent < id ? find(end.parent) : nullptr;
    const bool fits = parent && parent->owner == end.owner && parent->parent == 0 &&
                      parent->kind != IdKind::Raw && end.passive == (parent->kind == IdKind::Listener);
    return end.parent == 0 || fits ? kSound : "its owner has no such listener or session";
  });
}

void Ids::link() {
  ids_.link([this](Id, Endpoint& end) {
    end.charge = charge_for(end);
    index(end, true);
  });
}

}  // namespace madmux::cm
