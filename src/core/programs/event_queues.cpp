#include "src/core/programs/event_queues.hpp"

namespace madmux::cm {
namespace {

constexpr size_t kAssuredEventsPerId = 8;

// An event channel is readable only for an event that Linux would give too, since its reader may block.
bool would_linux_report(const Endpoint& end, const Event& event) {
  return event.type == MADMUX_EVENT_REQUEST ||
         (event.type != MADMUX_EVENT_CLOSED && (!end.passive || end.is_accepted));
}

}  // namespace

void EventQueues::forget(const Endpoint& end) {
  for (const uint64_t number : waiting_for(end)) {
    dequeue(end.owner, number);
    events_.erase(number);
  }
}

void EventQueues::move(const Endpoint& end, ClientId from) {
  for (const uint64_t number : waiting_for(end)) {
    dequeue(from, number);
    enqueue(end.owner, number);
  }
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
  if (queue.sent[request].erase(number) > 0) {
    if (!is_taken) withdrawn_[context].push_back(number);
    if (!is_taken || !queue.unsent[request].empty()) outputs_.events_waiting(context);  // the window has room
  }
  if (is_taken && !queue.unsent[request].empty()) outputs_.events_waiting(context);  // the window has opened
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

bool EventQueues::confirm(ClientId caller, uint64_t number) {
  const Event* event = events_.find(number);
  if (!event || !contexts_.may_act_for(caller, ids_.at(event->id).owner)) return false;
  const Endpoint& end = ids_.at(event->id);
  if (end.is_unread_request()) ids_.update(end, [](Endpoint& request) { request.parent = 0; });
  dequeue(end.owner, number, true);
  events_.erase(number);
  return true;
}

std::vector<uint64_t> EventQueues::take_withdrawn(ClientId context) {
  auto entry = withdrawn_.extract(context);
  return entry ? std::move(entry.mapped()) : std::vector<uint64_t>{};
}

void EventQueues::add(const Endpoint& end, Event event) {
  event.id = end.id;
  const uint64_t number = numbers_.next();
  events_.put(number, event);
  enqueue(end.owner, number);
}

void EventQueues::post(const Endpoint& end, Event event) {
  if (end.finished) return;
  if (!ids_.is_on_event_channel(end) || would_linux_report(end, event)) add(end, event);
  if (event.is_final) ids_.update(end, [](Endpoint& changed) { changed.finished = true; });
}

void EventQueues::post_unless_unread(const Endpoint& end, const Event& event) {
  if (std::ranges::none_of(waiting_for(end), [&](uint64_t number) { return at(number).type == event.type; }))
    post(end, event);
}

void EventQueues::close(const Endpoint& end, Event event) {
  event.is_final = true;
  post(end, event);
  ids_.close(end);
}

Status EventQueues::check_room(const Endpoint& end, size_t limit) {
  size_t waiting = 0;
  for (auto next = by_id_.lower_bound({end.id, 0});
       waiting < kAssuredEventsPerId && next != by_id_.end() && next->first == end.id; ++next)
    ++waiting;
  const bool is_full = waiting == kAssuredEventsPerId && queues_.at(end.owner).size >= limit;
  return is_full ? contexts_.refuse(end.owner, Reason::ClientQueueFull) : 0;
}

Status EventQueues::post_note(const Endpoint& end, Event note, size_t limit) {
  if (const Status full = check_room(end, limit)) return full;
  note.type = MADMUX_EVENT_RESULT;
  add(end, note);
  return 0;
}

void EventQueues::check(Flaws& flaws) {
  events_.check(flaws, [this](uint64_t number, const Event& event) -> BrokenRule {
    if (!ids_.find(event.id)) return "its ID is missing";
    if (!numbers_.has_given(number)) return "its number was never given out";
    const auto* peer = std::get_if<PeerMessage>(&event.body);
    if (peer && !peer->params.fits(UINT8_MAX)) return "its private data is too long";
    const bool is_known =
        event.type != 0 && (event.type <= MADMUX_EVENT_ADDRESS_CHANGED || event.type == MADMUX_EVENT_RESULT);
    return is_known && !event.is_transient() ? kSound : "no event of its type is ever saved";
  });
}

void EventQueues::link() {
  for (const auto& [number, event] : events_.all()) enqueue(ids_.at(event.id).owner, number);
}

}  // namespace madmux::cm
