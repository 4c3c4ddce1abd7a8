#include "client/preload/events.hpp"

#include <utility>

namespace madmux::preload {

using namespace library;

struct Events::Arrival {
  EventRecord record;
  std::optional<Record> details;
  Handle handle;  // of its ID, or of a request's listener
};

// Nothing for a repeat, or if its ID is not on this channel. The daemon sends that to where it is.
std::optional<Events::Arrival> Events::read(ServedChannel& channel, ByteView datagram) {
  auto reader = Reader::of(datagram);
  const auto first = reader ? reader->next() : std::nullopt;
  if (!first || !first->is<EventRecord>()) return std::nullopt;
  const uint64_t as_of = reader->header.sequence;
  if (as_of >= channel.unsettled) channel.unsettled = 0;
  while (!channel.taken.empty() && channel.taken.front().second <= as_of) channel.taken.pop_front();
  const auto record = first->as<EventRecord>();
  const madmux_event& event = record.event;
  const auto found = channel.by_number.find(event.type == MADMUX_EVENT_REQUEST ? event.listener : event.id);
  const bool is_repeat =
      std::ranges::any_of(channel.taken, [&](auto one) { return one.first == record.number; });
  if (is_repeat || found == channel.by_number.end() || !ids_.at(found->second).is_meant(as_of))
    return std::nullopt;
  return Arrival{record, reader->next(), found->second};
}

// Until the daemon knows of it, a request counts against the backlog, and the other events against a window.
// False if a child has migrated the ID, which only the daemon knows: the event is then the child's.
bool Events::confirm(ServedChannel& channel, const Arrival& arrival, bool must_ask) {
  constexpr size_t kRepeatsMax = kEventWindow + kRequestWindow;
  if (channel.is_lost(daemon_) || arrival.record.number == 0) return true;
  const uint64_t call = daemon_.post(Take{arrival.record.number}, must_ask ? 0 : RecordHeader::kQuiet);
  if (channel.taken.size() == kRepeatsMax) channel.taken.pop_front();
  channel.taken.emplace_back(arrival.record.number, call);
  if (arrival.record.event.type == MADMUX_EVENT_REQUEST || call % (kEventWindow / 4) == 0 || must_ask)
    daemon_.hurry();
  DaemonLink::Answer answer;
  return !must_ask || daemon_.await(call, answer, DaemonLink::Wait::ToEnd) != MADMUX_E_UNKNOWN_ID;
}

std::optional<rdma_ucm_event_resp> Events::take(ServedChannel& channel, ByteView datagram) {
  const auto arrival = read(channel, datagram);
  if (!arrival || !confirm(channel, *arrival, ids_.at(arrival->handle).may_be_in_a_child()))
    return std::nullopt;
  Id& id = ids_.at(arrival->handle);
  const madmux_event& event = arrival->record.event;
  if (id.is_withdrawn(event)) return std::nullopt;
  const std::optional details =
      arrival->details ? std::optional(arrival->details->as<Details>()) : std::nullopt;
  auto told = id.translate(arrival->record, details ? &*details : nullptr);
  if (!told) return std::nullopt;
  const auto type = static_cast<CmEventType>(told->event);
  if (type == CmEventType::MulticastJoin || type == CmEventType::MulticastError) {
    ids_.count_event_of(told->id);
  } else if (type == CmEventType::Request) {
    told->uid = id.uid;
    told->id = ids_.create({}, {}, channel);
    ids_.at(told->id).become_request(id, event.id, details ? *details : id.details());
  } else if (id.uid != 0) {
    told->uid = id.uid;
    told->id = arrival->handle;
  } else {
    return std::nullopt;
  }
  ++id.events_reported;
  return told;
}

void Events::drop_stale(ServedChannel& channel, int fd) {
  // A thread that waits in the socket could take the datagram that was looked at. It drops stale ones itself.
  for (Buffer buffer; channel.readers == 0 && !channel.is_inherited;) {
    const ssize_t size = ::recv(fd, buffer.data(), buffer.size(), MSG_PEEK | MSG_DONTWAIT);
    // While a good event waits, a stale one behind it does no harm. So one wait serves many Destroys.
    if (size < 0 && std::exchange(channel.unsettled, 0) != 0 && !channel.is_lost(daemon_)) {
      daemon_.ask(Skip{}, DaemonLink::Wait::ToEnd);
      continue;
    }
    if (size <= 0) break;
    const auto arrival = read(channel, ByteView(buffer).first(size));
    if (arrival && !ids_.at(arrival->handle).is_withdrawn(arrival->record.event)) return;
    if (!channel.is_at(fd)) break;  // another thread has closed it
    if (arrival) confirm(channel, *arrival);
    ::recv(fd, nullptr, 0, MSG_DONTWAIT);
  }
  daemon_.hurry();  // or a restart would send the taken ones again, and make the channel readable for nothing
}

std::optional<rdma_ucm_event_resp> Events::next_removal(ServedChannel& channel) {
  for (auto next = channel.ids.lower_bound(channel.next_to_remove); next != channel.ids.end(); ++next) {
    channel.next_to_remove = *next + 1;
    Id& id = ids_.at(*next);
    const bool is_told = !id.is_removed() && id.uid != 0;
    id.disown();
    if (!is_told) continue;
    ++id.events_reported;
    rdma_ucm_event_resp event = event_of(CmEventType::DeviceRemoval);
    event.uid = id.uid;
    event.id = *next;
    return event;
  }
  return std::nullopt;
}

}  // namespace madmux::preload
