#include "src/core/programs/listeners.hpp"

namespace madmux::cm {
namespace {

constexpr uint32_t kLargestBacklog = 16'384;  // exporting or destroying a listener walks it in one turn

bool takes_qp_type(const Endpoint& listener, uint8_t type) {
  const bool xrc = listener.qp_type == MADMUX_QP_XRC_SEND && type == MADMUX_QP_XRC_RECV;
  return type != 0 && (listener.qp_type == 0 || listener.qp_type == type || xrc);
}

}  // namespace

Status Listeners::listen(const Endpoint& end, uint32_t backlog) {
  if (!is_legal(library::Op::Listen, end.state)) return MADMUX_E_STATE;
  // A listener that was handed to another user may overlap the giver's.
  if (end.state == State::Bound) {
    Status status = bindings_.check(end.id, end.options, *bindings_.of(end), true);
    if (status == 0) status = network_.reserve(end, {end.service_id, end.local, end.port, true});
    if (status != 0 && status != kLater) network_.withdraw(end);
    if (status != 0) return status;
  }
  ids_.update(end, [](Endpoint& listener) {
    listener.kind = IdKind::Listener;
    listener.state = State::Listening;
  });
  listeners_.put(end.id, {backlog == 0 ? library::kDefaultBacklog : std::min(backlog, kLargestBacklog)});
  return 0;
}

const Endpoint* Listeners::find(const Arrival& arrival) const {
  const Endpoint* listener =
      bindings_.find_listener(arrival.service_id, arrival.local.gid, arrival.netdev, arrival.remote.gid);
  if (!listener && arrival.local.gid != arrival.source_gid()) {  // to which an IP header is private data
    listener =
        bindings_.find_listener(arrival.service_id, arrival.source_gid(), 0, arrival.destination_gid());
    if (listener && has_ip_header(*listener)) listener = nullptr;
  }
  const bool fits = listener && contexts_.find(listener->owner) &&
                    takes_qp_type(*listener, arrival.qp_type) &&
                    (listener->port_space == MADMUX_PS_SERVICE || arrival.has_ip_addresses);
  return fits && (!arrival.by_kernel || network_.is_in_kernel(*listener)) ? listener : nullptr;
}

bool Listeners::has_room(Id listener) const {
  const Listener* found = listeners_.find(listener);
  return found && ids_.children_of(ids_.at(listener)).size() < found->backlog;
}

Admission Listeners::admit(const Arrival& arrival) const {
  const Endpoint* listener = find(arrival);
  if (!listener) return Admission::NoListener;
  const bool may_wait = arrival.by_kernel && ids_.children_of(*listener).size() < kLargestBacklog;
  return may_wait || has_room(listener->id) ? Admission::Accept : Admission::Full;
}

const Endpoint* Listeners::open_request(const Arrival& arrival) {
  const Endpoint& listener = *find(arrival);
  Endpoint request{arrival};
  request.passive = request.half_open = true;
  request.state = State::Resolved;
  request.port_space = listener.port_space;
  request.qp_type = arrival.qp_type;
  request.options = listener.options;
  request.options.ack_timeout = Options::kFromPath;  // as in Linux, the peer has chosen it
  request.parent = listener.id;
  return ids_.add(listener.owner, std::move(request));
}

void Listeners::check(Flaws& flaws) {
  listeners_.check(flaws, [this](Id id, const Listener&) {
    return ids_.find(id) && ids_.at(id).state == State::Listening ? kSound : "its ID does not listen";
  });
}

}  // namespace madmux::cm
