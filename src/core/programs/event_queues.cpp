#include "src/core/programs/event_queues.hpp"

namespace madmux::cm {

EventQueues::EventQueues(SavedTables& tables, Contexts& contexts, Ids& ids, Numbers& numbers,
                         ContextEvents& outputs)
    : events_(tables, Table::Event), contexts_(contexts), ids_(ids), numbers_(numbers), outputs_(outputs) {
  const auto erased = [this](const Endpoint& end) {
    if (const Event* taken = taken_by(end.owner); taken && taken->id == end.id) forget_taken(end.owner);
    for (const uint64_t number : waiting_for(end)) {
      dequeue(end.owner, number);
      events_.erase(number);
    }
  };
  const auto moved = [this](const Endpoint& end, ClientId from) {
    if (const Event* taken = taken_by(from);
        taken && (taken->id == end.id || contexts_.at(from).taken_from == end.id))
      forget_taken(from);
    for (const uint64_t number : waiting_for(end)) {
      dequeue(from, number);
      enqueue(end.owner, number);
    }
  };
  ids.add_follower({.erased = erased, .moved = moved});
}

std::vector<uint64_t> EventQueues::waiting_for(const Endpoint& end) const {
  std::vector<uint64_t> numbers;
  for (auto next = by_id_.lower_bound({end.id, 0}); next != by_id_.end() && next->first == end.id; ++next)
    numbers.push_back(next->second);
  return numbers;
}

void EventQueues::enqueue(ClientId context, uint64_t number) {
  const Event& event = at(number);
  Queue& queue = queues_[context];
  std::set<uint64_t>& unsent = queue.unsent[event.type == MADMUX_EVENT_REQUEST];
  unsent.insert(number);
  ++queue.size;
  queue.datagrams += event.is_transient();
  by_id_.emplace(event.id, number);
  if (unsent.size() == 1) outputs_.events_waiting(context);
}

void EventQueues::dequeue(ClientId context, uint64_t number, bool is_taken) {
  const Event& event = at(number);
  const bool request = event.type == MADMUX_EVENT_REQUEST;
  Queue& queue = queues_.at(context);
  queue.unsent[request].erase(number);
  if (queue.sent[request].erase(number) > 0 && !is_taken) {
    withdrawn_[context].push_back(number);
    outputs_.events_waiting(context);
  }
  queue.datagrams -= event.is_transient();
  by_id_.erase({event.id, number});
  if (--queue.size == 0) queues_.erase(context);
}

uint64_t EventQueues::send_next(ClientId context, bool request, size_t window) {
  const auto found = queues_.find(context);
  if (found == queues_.end()) return 0;
  std::set<uint64_t>&unsent = found->second.unsent[request], &sent = found->second.sent[request];
  if (unsent.empty() || sent.size() >= window) return 0;
  return *sent.insert(unsent.extract(unsent.begin())).position;
}

bool EventQueues::confirm(ClientId context, uint64_t number) {
  const Event* event = events_.find(number);
  if (!event || !by_id_.contains({event->id, number}) || ids_.at(event->id).owner != context) return false;
  const Endpoint& end = ids_.at(event->id);
  if (end.is_unread_request()) ids_.update(end, [](Endpoint& request) { request.parent = 0; });
  dequeue(context, number, true);
  events_.erase(number);
  return true;
}

std::vector<uint64_t> EventQueues::take_withdrawn(ClientId context) {
  auto entry = withdrawn_.extract(context);
  return entry ? std::move(entry.mapped()) : std::vector<uint64_t>{};
}

void EventQueues::unsend_all(ClientId context) {
  withdrawn_.erase(context);
  const auto found = queues_.find(context);
  if (found == queues_.end()) return;
  for (const bool request : {false, true}) found->second.unsent[request].merge(found->second.sent[request]);
}

void EventQueues::post(const Endpoint& end, Event event) {
  if (end.finished) return;
  event.id = end.id;
  const uint64_t number = numbers_.next();
  events_.put(number, event);
  enqueue(end.owner, number);
  if (event.is_final) ids_.update(end, [](Endpoint& changed) { changed.finished = true; });
}

void EventQueues::close(const Endpoint& end, Event event) {
  event.is_final = true;
  post(end, event);
  ids_.close(end);
}

const Event* EventQueues::take(ClientId context) {
  forget_taken(context);
  if (!has_events(context)) return nullptr;
  unsend_all(context);  // in case it has spoken protocol 2
  const auto& [replies, requests] = queues_.at(context).unsent;
  const uint64_t number = *(replies.empty() ? requests : replies).begin();
  const Endpoint& end = ids_.at(at(number).id);
  contexts_.remember_taken(context, number, end.is_unread_request() ? end.parent : 0);
  if (end.is_unread_request()) ids_.update(end, [](Endpoint& request) { request.parent = 0; });
  dequeue(context, number);
  return &at(number);
}

void EventQueues::forget_taken(ClientId context) {
  const uint64_t number = contexts_.at(context).taken_event;
  if (number == 0) return;
  events_.erase(number);
  contexts_.remember_taken(context, 0, 0);
}

void EventQueues::return_taken(ClientId context) {
  const Context& owner = contexts_.at(context);
  if (owner.taken_from != 0)
    ids_.update(ids_.at(taken_by(context)->id),
                [&](Endpoint& request) { request.parent = owner.taken_from; });
  enqueue(context, owner.taken_event);
  contexts_.remember_taken(context, 0, 0);
}

bool EventQueues::link() {
  const bool sound = events_.link_all([this](uint64_t number, const Event& event) {
    const Endpoint* end = ids_.find(event.id);
    if (!end || !numbers_.has_given(number) || event.type == 0 || event.is_transient() ||
        event.type > MADMUX_EVENT_ADDRESS_CHANGED)
      return false;
    const Context& owner = contexts_.at(end->owner);
    if (owner.taken_event != number) enqueue(end->owner, number);
    const Endpoint* listener = ids_.find(owner.taken_from);
    return owner.taken_event != number ||
           (!end->is_unread_request() && (!listener || (listener->kind == IdKind::Listener &&
                                                        listener->owner == end->owner && end->passive)));
  });
  for (const auto& [id, context] : contexts_.all()) {
    const Event* taken = taken_by(id);
    if (sound && (!taken || ids_.at(taken->id).owner != id)) contexts_.remember_taken(id, 0, 0);
  }
  return sound;
}

}  // namespace madmux::cm
