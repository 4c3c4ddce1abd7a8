#include "client/preload/id_table.hpp"

#include <utility>

namespace madmux::preload {

// The thread delivers them, since that may throw.
IdTable::Expectation::~Expectation() {
  if (--table_.expectations_ == 0 && !table_.unclaimed_.empty()) table_.daemon_.wake();
}

Handle IdTable::next_handle() const {
  return static_cast<Handle>(free_handles_.empty() ? entries_.size() : *free_handles_.begin());
}

void IdTable::add(Handle handle, std::shared_ptr<Id> id, EventChannel& channel, uint64_t uid) {
  entries_.emplace(handle, Entry{std::move(id), &channel, uid});
  free_handles_.erase(handle);
  channel.ids.insert(handle);
}

Handle IdTable::create(madmux_port_space space, madmux_qp_type qp_type, EventChannel& channel, uint64_t uid) {
  const Handle handle = next_handle();
  add(handle, std::make_shared<Id>(daemon_, handle, space, qp_type), channel, uid);
  return handle;
}

void IdTable::add_request(Handle listener, const madmux_event& event, const madmux_info& info) {
  const Handle handle = next_handle();
  Entry& owner = at(listener);
  auto id = std::make_shared<Id>(*owner.id, handle, event.id, info);
  rdma_ucm_event_resp told = id->translate(event).value();
  told.uid = owner.uid;
  told.id = handle;
  add(handle, std::move(id), *owner.channel, 0);
  owner.channel->push({listener, told});
  ++owner.unread_requests;
}

int IdTable::look_up(const EventChannel& channel, Handle handle, Entry*& entry) {
  const auto found = entries_.find(handle);
  if (found == entries_.end()) return ENOENT;
  entry = &found->second;
  return entry->channel == &channel ? 0 : EINVAL;
}

bool IdTable::is_current(Handle handle, const Id& id) const {
  const auto found = entries_.find(handle);
  return found != entries_.end() && found->second.id.get() == &id;
}

void IdTable::remove(Handle handle) {
  free_handles_.insert(handle);
  const Entry& entry = at(handle);
  if (entry.channel->parent) entry.id->orphan();
  entry.id->destroy();
  entry.channel->ids.erase(handle);
  for (const Handle group : entry.groups) groups_.erase(group);
  resolving_.erase(handle);
  entries_.erase(handle);
}

std::vector<Handle> IdTable::unread_requests_of(Handle listener) {
  std::vector<Handle> requests;
  if (at(listener).unread_requests == 0) return requests;
  const EventChannel& channel = *at(listener).channel;
  for (const QueuedEvent& event : channel.events()) {
    if (event.owner == listener && event.is(CmEventType::Request) && channel.ids.contains(event.body.id))
      requests.push_back(event.body.id);
  }
  return requests;
}

void IdTable::drop_unread_requests(Handle listener) {
  if (at(listener).unread_requests == 0) return;
  for (const Handle request : unread_requests_of(listener)) remove(request);
  at(listener).unread_requests = 0;
  at(listener).channel->extract(
      [=](const QueuedEvent& event) { return event.owner == listener && event.is(CmEventType::Request); });
}

// The listener goes first, so that no repeat of a request finds it.
void IdTable::destroy(Handle handle) {
  const std::vector<Handle> requests = unread_requests_of(handle);
  at(handle).channel->extract([=](const QueuedEvent& event) { return event.owner == handle; });
  remove(handle);
  for (const Handle request : requests) remove(request);
}

void IdTable::migrate(Handle handle, EventChannel& to) {
  EventChannel& from = *at(handle).channel;
  if (&from == &to) return;
  std::vector<Handle> moving = unread_requests_of(handle);
  moving.push_back(handle);
  for (const Handle one : moving) {
    to.ids.insert(from.ids.extract(one));
    at(one).channel = &to;
  }
  for (const QueuedEvent& event : from.extract([=](const QueuedEvent& one) { return one.owner == handle; }))
    to.push(event);
  if (at(handle).id->awaits_next_hop() && resolving_.insert(handle).second) daemon_.wake();
}

void IdTable::destroy_all(EventChannel& channel) {
  while (!channel.ids.empty()) remove(*channel.ids.begin());
}

Handle IdTable::add_group(Handle handle, uint64_t uid, std::unique_ptr<client::Membership> membership) {
  while (groups_.contains(++last_group_)) continue;
  rdma_ucm_event_resp event = event_of(CmEventType::MulticastJoin);
  event.uid = uid;
  event.id = last_group_;
  event.param.ud.qp_num = membership->group().qp_num;
  event.param.ud.qkey = membership->group().qkey;
  event.param.ud.ah_attr = to_abi(membership->group().ah_attr);
  at(handle).groups.insert(last_group_);
  groups_.emplace(last_group_, Group{handle, std::move(membership)});
  at(handle).channel->push({handle, event});
  return last_group_;
}

int IdTable::leave_group(const EventChannel& channel, Handle group, uint32_t& events_reported) {
  const auto found = groups_.find(group);
  if (found == groups_.end()) return ENOENT;
  Entry* owner = nullptr;
  if (const int error = look_up(channel, found->second.owner, owner)) return error;
  owner->channel->extract([=](const QueuedEvent& event) {
    return event.is(CmEventType::MulticastJoin) && event.body.id == group;
  });
  owner->groups.erase(group);
  events_reported = found->second.events_reported;
  groups_.erase(found);
  return 0;
}

void IdTable::post(Handle handle, rdma_ucm_event_resp event) {
  const Entry& entry = at(handle);
  event.uid = entry.uid;
  event.id = handle;
  if (entry.uid && !entry.channel->parent) entry.channel->push({handle, event});
}

rdma_ucm_event_resp IdTable::take_event(EventChannel& channel) {
  const QueuedEvent event = channel.pop();
  Entry& owner = at(event.owner);
  ++owner.events_reported;
  if (event.is(CmEventType::Request)) --owner.unread_requests;
  if (event.is(CmEventType::MulticastJoin)) ++groups_.at(event.body.id).events_reported;
  return event.body;
}

// To the program, a daemon that has forgotten it is a device that was removed. New IDs get a new link.
void IdTable::unlink() {
  daemon_.unlink();
  resolving_.clear();
  unclaimed_.clear();
  for (auto& [handle, entry] : entries_) {
    if (entry.channel->parent) continue;
    const bool knew = entry.id->is_removed();
    entry.id->orphan();
    if (!knew) post(handle, event_of(CmEventType::DeviceRemoval));
  }
}

void IdTable::read_events() {
  std::vector<client::WaitingEvent> events = std::exchange(unclaimed_, {});
  const int outlook = daemon_.take_events(events);
  if (outlook == MADMUX_E_LOST || outlook == MADMUX_E_VERSION || outlook == MADMUX_E_PROTOCOL)
    return unlink();
  for (const client::WaitingEvent& taken : events) deliver(taken);
  if (outlook == MADMUX_E_AGAIN) return;
  for (auto& [handle, entry] : entries_) {  // the daemon has stayed away for too long
    if (const auto event = entry.id->give_up_resolving()) post(handle, *event);
  }
}

void IdTable::deliver(const client::WaitingEvent& taken) {
  const madmux_event& event = taken.event;
  const bool is_request = event.type == MADMUX_EVENT_REQUEST;
  if (taken.is_result() && taken.call.op == library::Op::GiveBack)
    return daemon_.post(library::Ignore{event.id});
  const auto found = daemon_.handles.find(is_request ? event.listener : event.id);
  if (found == daemon_.handles.end() && expectations_ > 0) return unclaimed_.push_back(taken);
  const Entry* entry = found == daemon_.handles.end() ? nullptr : &at(found->second);
  if (is_request) {
    const auto* details = taken.answer.attached<library::Details>();
    // A peer that the kernel's CM has told to wait would be refused, and would not ask again.
    if (details && entry && (details->info.port.by_kernel || entry->unread_requests < entry->id->backlog()))
      return add_request(found->second, event, details->info);
    return daemon_.post(library::Ignore{event.id});
  }
  if (!entry) return;
  const Handle handle = found->second;
  const auto told = taken.is_result() ? entry->id->translate_result(taken.call.op, taken.answer)
                                      : entry->id->translate(event);
  if (told) post(handle, *told);
}

int IdTable::resolve(Handle handle, Id& id, const Address& source, const Address& destination,
                     uint32_t timeout_ms) {
  const auto deadline = Clock::now() + std::chrono::milliseconds(timeout_ms);
  if (const int error = id.start_resolving(source, destination, deadline, neighbours_)) return error;
  if (!is_current(handle, id) || go_on_resolving(handle)) return 0;
  if (resolving_.empty()) daemon_.wake();
  resolving_.insert(handle);
  return 0;
}

// True once it no longer waits for the next hop.
bool IdTable::go_on_resolving(Handle handle) {
  Id& id = *at(handle).id;
  if (const auto event = id.awaits_next_hop() ? id.go_on_resolving(neighbours_) : std::nullopt)
    post(handle, *event);
  return !id.awaits_next_hop();
}

void IdTable::go_on_resolving() {
  std::erase_if(resolving_, [this](Handle handle) { return go_on_resolving(handle); });
}

}  // namespace madmux::preload
