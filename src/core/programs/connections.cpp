#include "src/core/programs/connections.hpp"

#include <cerrno>

namespace madmux::cm {

Status Connections::connect(const Endpoint& end, const ConnParams& params) {
  if (!is_legal(library::Op::Connect, handshake_.state(end)) || end.is_channel() ||
      !ids_.children_of(end).empty())
    return MADMUX_E_STATE;
  if (const Status status = handshake_.prepare(end, params)) return status;
  handshake_.connect(end);
  return 0;
}

Status Connections::accept(const Endpoint& end, const ConnParams& params) {
  const Status status = handshake_.accept(end, params);
  if (status == 0 && ids_.is_on_event_channel(end))
    ids_.update(end, [](Endpoint& own) { own.is_accepted = true; });
  if (status == 0 && end.is_sidr()) events_.close(end, {MADMUX_EVENT_CLOSED});
  return status;
}

Status Connections::reject(const Endpoint& end, const RejectParams& params) {
  const Status status = handshake_.reject(end, params);
  if (status != 0) return status;
  contexts_.report_failure(end, {FailureCause::ClientRejected});
  fail(end, {MADMUX_EVENT_CLOSED});
  return 0;
}

Status Connections::establish(const Endpoint& end, bool with_event) {
  if (end.kind == IdKind::Session) return sessions_.establish(end);
  if (sessions_.is_joining(end)) return MADMUX_E_STATE;
  if (const Status full = handshake_.state(end) == State::Accepted ? ids_.check_room_to_settle(end) : 0)
    return full;
  if (const Status status = handshake_.establish(end)) return status;
  ids_.settle(end);
  if (with_event) events_.post(end, {MADMUX_EVENT_ESTABLISHED});
  return 0;
}

Status Connections::disconnect(const Endpoint& end) {
  if (end.kind == IdKind::Session) return sessions_.disconnect(end);
  if (end.kind != IdKind::Connection || end.is_sidr()) return MADMUX_E_STATE;
  if (end.state == State::Closed || sessions_.undo_for(end, {MADMUX_EVENT_CLOSED})) return 0;
  const Status status = handshake_.disconnect(end);
  sessions_.review(end);
  return status;
}

void Connections::report_failure(const Endpoint& end, const Event& event) const {
  if (event.type == MADMUX_EVENT_REJECTED)
    contexts_.report_failure(end, Failure::rejected_by_peer(event.status, end.is_sidr()));
  if (event.type == MADMUX_EVENT_UNREACHABLE)
    contexts_.report_failure(end, Failure::from_errno(event.status));
}

void Connections::fail(const Endpoint& end, const Event& event) {
  report_failure(end, event);
  if (end.is_unread_request()) return ids_.erase(end);  // its program never knew of it
  if (!sessions_.undo_for(end, event)) events_.close(end, event);
}

void Connections::destroy(const Endpoint& end) {
  const State state = handshake_.state(end);
  if (end.kind == IdKind::Connection && state >= State::Connecting && state < State::Established)
    contexts_.report_failure(end, {FailureCause::ClientGaveUp});
  sessions_.undo_for(end, {MADMUX_EVENT_CLOSED});
  ids_.erase(end);
}

void Connections::rerouted(const Endpoint& end, const Resolution& found) {
  const bool keeps_port = found.local.port == end.local.port;
  if (!keeps_port) source_ports_.set_held(end, false);
  ids_.update(end, [&](Endpoint& changed) {
    static_cast<Resolution&>(changed) = found;
    changed.has_source_port = changed.has_source_port && keeps_port;
  });
}

// Linux tells the connecting end that its peer is unreachable, and leaves the connection up. Programs of
// librdmacm reconnect on that, since an adapter's QP goes on sending to the old address. In libmadmux the
// event would be final.
void Connections::peer_moved(const Endpoint& end) {
  if (ids_.is_on_event_channel(end) && !end.passive && is_live(handshake_.state(end)))
    events_.post_unless_unread(end, {MADMUX_EVENT_UNREACHABLE, ETIMEDOUT});
}

void Connections::report(const Endpoint& end, Event event) {
  const bool joining = sessions_.is_joining(end);
  switch (event.type) {
    case MADMUX_EVENT_REQUEST: return events_.post(end, event);
    case MADMUX_EVENT_ESTABLISHED:
      if (ids_.check_room_to_settle(end) != 0) return fail(end, {MADMUX_EVENT_UNREACHABLE, ENOBUFS});
      ids_.settle(end);
      return events_.post(end, event);
    case MADMUX_EVENT_RESPONSE: return joining ? sessions_.review(end) : events_.post(end, event);
    case MADMUX_EVENT_DISCONNECTED:
      if (event.status == ETIMEDOUT) contexts_.report_failure(end, {FailureCause::DisconnectUnanswered});
      event.is_final = !joining && !end.options.timewait_event;
      if (!joining) events_.post(end, event);
      if (joining || !end.options.manual_drep) handshake_.disconnect(end);
      return joining ? fail(end, event) : sessions_.review(end);
    case MADMUX_EVENT_TIMEWAIT_EXIT: event.is_final = true; return events_.post(end, event);
    default: return fail(end, event);
  }
}

}  // namespace madmux::cm
