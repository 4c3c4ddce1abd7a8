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

void Cm::remove_event(Endpoint& endpoint, uint64_t number) {
  Context& owner = contexts_.at(endpoint.owner);
  if (events_.at(number).type == MADMUX_EVENT_MAD) {
    --owner.queued_mads;
  } else {
    outputs_.erase(kEventTable, number);
  }
  owner.events.erase(place_in_queue(number));
  endpoint.events.erase(number);
  events_.erase(number);
}

Error Cm::take_event(Context& context, Reply& reply) {
  if (context.events.empty()) return MADMUX_E_AGAIN;
  const uint64_t number = *context.events.begin() & ~kAfterAllOthers;
  const Event& event = events_.at(number);
  Endpoint& endpoint = endpoints_.at(event.id);
  reply.body.event = view_event(event, endpoint, port_of(endpoint));
  if (endpoint.is_unread_request()) {
    endpoints_.at(std::exchange(endpoint.parent, 0)).children.erase(endpoint.id);
    touch(endpoint);
  }
  remove_event(endpoint, number);
  return 0;
}

}  // namespace madmux::cm
