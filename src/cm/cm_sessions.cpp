// Sessions: connections that share one resolution, and come up together or not at all.

#include "src/cm/cm.hpp"

namespace madmux::cm {
namespace {

// Each call that adds channels makes events, so a program that never reads them must be stopped.
constexpr size_t kUnreadEventsMax = 64;

bool is_unstarted(const Endpoint& channel) { return channel.joining && channel.state == State::Resolved; }

}  // namespace

// One request holds one channel's parameters, and the last of a call starts them all.
Error Cm::add_channel(Endpoint& session, const Request& request, Reply& reply) {
  const uint32_t index = request.small;
  const bool fresh = session.role == Role::Connection && session.state == State::Resolved && !session.parent;
  const bool up = session.role == Role::Session && session.state == State::Established;
  if (!fresh && !up) return MADMUX_E_STATE;
  if (index == 0) discard_unstarted_channels(session);

  Context& owner = contexts_.at(session.owner);
  const Endpoint* previous = session.children.empty() ? nullptr : find(*session.children.rbegin());
  const bool in_order =
      index == 0 || (previous && is_unstarted(*previous) && previous->channel_index + 1 == index);
  Error error = 0;
  if (session.is_sidr() || !in_order || index >= request.large || request.large > MADMUX_MAX_CHANNELS) {
    error = MADMUX_E_INVALID;
  } else if (!has_room(owner) || session.children.size() >= MADMUX_MAX_CHANNELS ||
             session.events.size() >= kUnreadEventsMax) {
    error = refuse_for_room(owner);
  } else {
    Endpoint& channel = add_endpoint(owner);
    channel.state = State::Resolved;
    channel.port_space = session.port_space;
    channel.qp_type = session.qp_type;
    channel.options = session.options;
    channel.local = session.local;
    channel.remote = session.remote;
    channel.service_id = session.service_id;
    channel.roce = session.roce;
    channel.parent = session.id;
    channel.joining = true;
    channel.channel_index = index;
    session.children.insert(channel.id);
    madmux_path path = session.path;
    if (path.flow_label != 0 && path.dlid == 0) path.flow_label = hash_(channel.id) >> 44;
    tie(channel, session.port, path);
    error = prepare_request(channel, request.body.conn);
    reply.id = channel.id;
  }
  if (error) discard_unstarted_channels(session);
  if (!error && index + 1 == request.large) start_channels(session);
  return error;
}

void Cm::discard_unstarted_channels(Endpoint& session) {
  while (!session.children.empty() && is_unstarted(endpoints_.at(*session.children.rbegin()))) {
    destroy_alone(endpoints_.at(*session.children.rbegin()));
  }
}

void Cm::start_channels(Endpoint& session) {
  session.role = Role::Session;
  session.state = State::Connecting;
  sessions_.insert(session.id);
  for (const Id id : session.children) {
    Endpoint& channel = endpoints_.at(id);
    if (!is_unstarted(channel)) continue;
    ++session.awaited_channels;
    ++session.live_channels;
    start_request(channel);
  }
}

void Cm::channel_responded(Endpoint& session) {
  if (--session.awaited_channels > 0 || session.finished) return;
  session.state = State::Responded;
  touch(session);
  emit(session, {.type = MADMUX_EVENT_SESSION_RESPONSE});
}

Error Cm::establish_session(Endpoint& session) {
  if (session.state == State::Established) return MADMUX_E_ALREADY;
  if (session.state != State::Responded) return MADMUX_E_STATE;
  for (const Id id : session.children) {
    Endpoint& channel = endpoints_.at(id);
    if (channel.joining && channel.is_live() && has_lost_route(channel)) return MADMUX_E_STATE;
  }
  for (const Id id : session.children) {
    Endpoint& channel = endpoints_.at(id);
    if (!channel.joining || !channel.is_live()) continue;
    channel.joining = false;
    channel.state = State::Established;
    set_deadline(channel, Instant::max());
    send_rtu(channel);
  }
  session.state = State::Established;
  emit(session, {.type = MADMUX_EVENT_SESSION_UP});
  return 0;
}

Error Cm::disconnect_session(Endpoint& session) {
  discard_unstarted_channels(session);
  if (session.state == State::Connecting || session.state == State::Responded) {
    undo_joining(session, nullptr, {.type = MADMUX_EVENT_CLOSED});
  }
  if (session.finished) return 0;
  session.state = State::Disconnecting;
  for (const Id id : session.children) disconnect(endpoints_.at(id));
  return 0;
}

void Cm::undo_joining(Endpoint& session, const Endpoint* culprit, Event cause) {
  std::vector<Endpoint*> undone;
  for (const Id id : session.children) {
    Endpoint& channel = endpoints_.at(id);
    if (channel.joining && channel.is_live()) undone.push_back(&channel);
  }
  cause.cause = std::exchange(cause.type, MADMUX_EVENT_SESSION_FAILED);
  cause.channel = culprit ? culprit->id : 0;
  cause.channel_index = culprit ? culprit->channel_index : 0;
  cause.is_final = undone.size() == session.live_channels;
  session.state = cause.is_final ? State::Closed : State::Established;
  session.awaited_channels = 0;
  touch(session);
  emit(session, cause);
  for (Endpoint* channel : undone) {
    tell_peer(*channel);
    close(*channel, {.type = MADMUX_EVENT_CLOSED});
  }
}

void Cm::channel_ended(Endpoint& session) {
  if (--session.live_channels == 0 && !session.finished) close(session, {.type = MADMUX_EVENT_DISCONNECTED});
}

}  // namespace madmux::cm
