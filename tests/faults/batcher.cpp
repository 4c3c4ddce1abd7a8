#include "tests/faults/batcher.hpp"

#include "tests/faults/host.hpp"

namespace madmux::faults {

void Batcher::read_sockets() {
  for (const library::Bytes& datagram : host_.read_socket(context_)) own_.hear(datagram);
  for (const uint64_t number : being_taken_) own_.forget(number);
  for (auto& [channel, socket] : event_channels_) {
    for (const library::Bytes& datagram : host_.read_socket(channel)) socket.hear(datagram);
  }
}

madmux_id Batcher::next_id() {
  read_sockets();
  return own_.next_id++;
}

test::Reply Batcher::call(const test::Call& call) {
  // A descriptor is for the first call of its datagram.
  if (call.cookie != 0 && !unsent_.empty()) this->call(library::Skip{});
  unsent_.push_back(call);
  if (unsent_.size() > 1) ++world_.tally["programs: batches of several calls"];
  host_.send(context_, {own_.say(std::exchange(unsent_, {})), call.cookie});
  read_sockets();
  being_taken_.clear();

  const auto replies = std::exchange(own_.replies, {});
  for (const auto& [sequence, reply] : replies) {
    const bool is_repeat =
        sequence == answered_ && (!last_outcome_ || last_outcome_ == std::pair(reply.error, reply.id));
    require(is_repeat || sequence == own_.sequence,
            "accounting: call {} of program {} got a stray result, {}", sequence, context_, reply.error);
  }
  answered_ = own_.sequence;
  require(replies.contains(answered_), "accounting: program {} has a call without an answer", context_);
  const test::Reply& reply = replies.at(answered_);
  last_outcome_.reset();
  if (!library::only_reads(call.op())) last_outcome_.emplace(reply.error, reply.id);
  return reply;
}

// A withdrawal may cross the taking of a request. An event channel hears of none, and gets its events again
// in each run, so there the daemon has to say which copy counts.
bool Batcher::take(const test::HeardEvent& heard) {
  being_taken_.push_back(heard.number);
  if (event_channels_.empty() && heard.event.type != MADMUX_EVENT_REQUEST) {
    call_quietly(library::Take{heard.number});
    return true;
  }
  if (call(library::Take{heard.number}).error == 0) return true;
  ++world_.tally["programs: events that had gone when they were taken"];
  return false;
}

std::optional<madmux_event> Batcher::take_event() {
  for (;;) {
    if (own_.events.empty()) read_sockets();
    if (!unsent_.empty() && (own_.events.empty() || unsent_.size() >= library::kCallsPerDatagramMax / 2))
      call(library::Skip{});
    test::Speaker* from = &own_;
    for (auto& [channel, socket] : event_channels_) {
      if (!socket.events.empty() && (from->events.empty() || world_.random.percent(50))) from = &socket;
    }
    if (from->events.empty()) return std::nullopt;
    const test::HeardEvent heard = from->events.front();
    from->events.pop_front();
    if (take(heard)) return heard.event;
  }
}

}  // namespace madmux::faults
