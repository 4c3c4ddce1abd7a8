// Telling programs. The queue is bounded by the IDs: a connection has at most four events, and sessions and
// raw endpoints have limits of their own.

#include "src/cm/cm.hpp"
#include "src/cm/tables.hpp"
#include "src/cm/views.hpp"

namespace madmux::cm {
namespace {
constexpr uint64_t kAfterAllOthers = uint64_t{1} << 63;
}

// Replies never queue behind new requests. No ID's events are reordered: an unread request has only the one.
uint64_t Cm::place_in_queue(uint64_t number) const {
  return events_.at(number).type == MADMUX_EVENT_REQUEST ? number | kAfterAllOthers : number;
}

void Cm::emit(Endpoint& endpoint, const Event& event) {
  if (endpoint.finished) return;
  const uint64_t number = next_number_++;
  queue_event(number, endpoint, event);
  save(number, events_.at(number));
  if (!event.is_final) return;
  untie(endpoint);
  endpoint.finished = true;
  touch(endpoint);
}

void Cm::queue_event(uint64_t number, Endpoint& endpoint, const Event& event) {
  Context& owner = contexts_.at(endpoint.owner);
  (events_[number] = event).id = endpoint.id;
  endpoint.events.insert(number);
  owner.events.insert(place_in_queue(number));
  if (event.type == MADMUX_EVENT_MAD) ++owner.queued_mads;
  if (owner.events.size() == 1) outputs_.events_waiting(endpoint.owner);
}

void Cm::unqueue_event(Endpoint& endpoint, uint64_t number) {
  Context& owner = contexts_.at(endpoint.owner);
  if (events_.at(number).type == MADMUX_EVENT_MAD) --owner.queued_mads;
  owner.events.erase(place_in_queue(number));
  endpoint.events.erase(number);
}

void Cm::forget_event(uint64_t number) {
  const auto event = events_.extract(number);  // a MAD does not outlive a restart
  if (event && event.mapped().type != MADMUX_EVENT_MAD) outputs_.erase(kEventTable, number);
}

Error Cm::take_event(Context& context, Reply& reply) {
  if (context.events.empty()) return MADMUX_E_AGAIN;
  const uint64_t number = *context.events.begin() & ~kAfterAllOthers;
  const Event& event = events_.at(number);
  Endpoint& endpoint = endpoints_.at(event.id);
  reply.body.event = view_event(event, endpoint, port_of(endpoint));
  context.taken_event = number;
  context.taken_from = endpoint.is_unread_request() ? endpoint.parent : 0;
  if (endpoint.is_unread_request()) {
    endpoints_.at(std::exchange(endpoint.parent, 0)).children.erase(endpoint.id);
    touch(endpoint);
  }
  unqueue_event(endpoint, number);
  return 0;
}

// The program has given up waiting for the reply to that TakeEvent, so it never saw the event.
void Cm::return_event(Context& context, uint64_t sequence) {
  if (context.last_sequence != sequence || !events_.contains(context.taken_event))
    return forget_taken_event(context);
  const Event event = events_.at(context.taken_event);
  Endpoint& endpoint = endpoints_.at(event.id);
  if (context.taken_from != 0) {
    Endpoint* listener = find(context.taken_from);
    if (!listener || endpoint.state != State::Requested || listener->children.size() >= listener->backlog) {
      forget_taken_event(context);
      if (ignore_request(endpoint) != 0) destroy(endpoint);
      return;
    }
    endpoint.parent = listener->id;
    listener->children.insert(endpoint.id);
    touch(endpoint);
  }
  queue_event(std::exchange(context.taken_event, 0), endpoint, event);
}

void Cm::forget_taken_event(Context& context) {
  if (context.taken_event == 0) return;
  forget_event(std::exchange(context.taken_event, 0));
  changed_contexts_.insert(context.key.context);
}

}  // namespace madmux::cm
