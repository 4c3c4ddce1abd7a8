#include "src/core/programs/sessions.hpp"

namespace madmux::cm {
namespace {
// Each call that adds channels makes events, so a program that never reads them must be stopped.
constexpr size_t kUnreadEventsMax = 64;
}  // namespace

void Sessions::forget(const Endpoint& end) {
  channels_.erase(end.id);
  sessions_.erase(end.id);
}

const Endpoint* Sessions::last_child(const Endpoint& session) const {
  const std::set<Id>& children = ids_.children_of(session);
  return children.empty() ? nullptr : &ids_.at(*children.rbegin());
}

Status Sessions::add_channel(const Endpoint& session, uint32_t index, uint64_t count,
                             const ConnParams& params, Id& added) {
  const bool fresh = session.kind == IdKind::Connection && is_unstarted(session) && !session.parent;
  const bool up = session.kind == IdKind::Session && session.state == State::Established;
  if (!fresh && !up) return MADMUX_E_STATE;
  if (index == 0) discard_unstarted(session);

  const Endpoint* previous = last_child(session);
  const bool in_order =
      index == 0 || (previous && is_unstarted(*previous) && channels_.at(previous->id).index + 1 == index);
  const bool valid = !session.is_sidr() && in_order && index < count && count <= MADMUX_MAX_CHANNELS;
  const Status status = valid ? make_channel(session, index, params, added) : MADMUX_E_INVALID;
  if (status != 0) discard_unstarted(session);
  if (status == 0 && index + 1 == count) start(session);
  return status;
}

Status Sessions::make_channel(const Endpoint& session, uint32_t index, const ConnParams& params, Id& added) {
  if (ids_.children_of(session).size() >= MADMUX_MAX_CHANNELS ||
      events_.waiting_for(session).size() >= kUnreadEventsMax) {
    return contexts_.refuse(session.owner, Reason::ConnectionLimit);
  }
  Endpoint wanted{static_cast<const Resolution&>(session)};
  wanted.state = State::Resolved;
  wanted.port_space = session.port_space;
  wanted.qp_type = session.qp_type;
  wanted.options = session.options;
  wanted.parent = session.id;
  const Endpoint* channel = ids_.add(session.owner, std::move(wanted));
  if (!channel) return contexts_.no_room_for(session.owner);
  channels_.put(added = channel->id, {index});
  if (session.path.flow_label != 0 && session.path.dlid == 0)
    ids_.update(*channel, [this](Endpoint& end) { end.path.flow_label = numbers_.hash(end.id) >> 44; });
  return handshake_.prepare(*channel, params);
}

Status Sessions::channel_at(const Endpoint& session, uint32_t index, Id& channel) const {
  if (session.kind != IdKind::Session) return MADMUX_E_STATE;
  if (index >= ids_.children_of(session).size()) return MADMUX_E_UNKNOWN_ID;
  channel = *std::next(ids_.children_of(session).begin(), index);
  return 0;
}

void Sessions::discard_unstarted(const Endpoint& session) {
  while (last_child(session) && is_unstarted(*last_child(session))) ids_.erase(*last_child(session));
}

void Sessions::start(const Endpoint& session) {
  ids_.update(session, [](Endpoint& end) {
    end.kind = IdKind::Session;
    end.state = State::Connecting;
  });
  Session& members = sessions_[session.id];
  for (const Id id : ids_.children_of(session)) {
    if (!is_unstarted(ids_.at(id))) continue;
    members.live.insert(id);
    members.awaited.insert(id);
    handshake_.connect(ids_.at(id));
  }
}

Status Sessions::establish(const Endpoint& session) {
  if (session.state == State::Established) return MADMUX_E_ALREADY;
  if (session.state != State::Responded) return MADMUX_E_STATE;
  for (const Id id : sessions_.at(session.id).live) {
    if (!channels_.at(id).joining) continue;
    channels_.edit(id).joining = false;
    handshake_.establish(ids_.at(id));
  }
  ids_.set_state(session, State::Established);
  events_.post(session, {MADMUX_EVENT_SESSION_UP});
  return 0;
}

Status Sessions::disconnect(const Endpoint& session) {
  discard_unstarted(session);
  if (session.state == State::Connecting || session.state == State::Responded)
    undo(session, nullptr, {MADMUX_EVENT_CLOSED});
  if (session.finished) return 0;
  ids_.set_state(session, State::Disconnecting);
  for (const Id id : std::set(sessions_.at(session.id).live)) {
    handshake_.disconnect(ids_.at(id));
    review(ids_.at(id));
  }
  return 0;
}

bool Sessions::is_joining(const Endpoint& end) const {
  return value_in(sessions_, end.parent).live.contains(end.id) && channels_.at(end.id).joining;
}

void Sessions::review(const Endpoint& end) {
  const auto session = sessions_.find(end.parent);
  if (session == sessions_.end()) return;
  const State state = handshake_.state(end);
  std::set<Id>& awaited = session->second.awaited;
  if (state == State::Responded && awaited.erase(end.id) && awaited.empty()) {
    ids_.set_state(ids_.at(end.parent), State::Responded);
    events_.post(ids_.at(end.parent), {MADMUX_EVENT_SESSION_RESPONSE});
  }
  if (!is_live(state)) lose(end);
}

void Sessions::lose(const Endpoint& channel) {
  const auto session = sessions_.find(channel.parent);
  if (session == sessions_.end()) return;
  auto& [live, awaited] = session->second;
  awaited.erase(channel.id);
  if (live.erase(channel.id) && live.empty())
    events_.close(ids_.at(channel.parent), {MADMUX_EVENT_DISCONNECTED});
}

bool Sessions::undo_for(const Endpoint& end, Event cause) {
  if (!is_joining(end) || ids_.at(end.parent).finished) return false;
  undo(ids_.at(end.parent), &end, cause);
  return true;
}

void Sessions::undo(const Endpoint& session, const Endpoint* culprit, Event cause) {
  const std::set<Id>& live = sessions_.at(session.id).live;
  std::vector<Id> undone;
  std::ranges::copy_if(live, std::back_inserter(undone), [this](Id id) { return channels_.at(id).joining; });
  cause.cause = std::exchange(cause.type, MADMUX_EVENT_SESSION_FAILED);
  cause.channel = culprit ? culprit->id : 0;
  cause.channel_index = culprit ? channels_.at(culprit->id).index : 0;
  if (undone.size() == live.size()) {
    events_.close(session, cause);
  } else {
    ids_.set_state(session, State::Established);
    events_.post(session, cause);
  }
  for (const Id id : undone) events_.close(ids_.at(id), {MADMUX_EVENT_CLOSED});
}

void Sessions::check(Flaws& flaws) {
  channels_.check(flaws, [this](Id id, const Channel&) {
    return ids_.find(id) && ids_.at(id).is_channel() ? kSound : "its ID is no channel";
  });
  ids_.check_each(flaws, [this](const Endpoint& end) -> BrokenRule {
    if (!end.is_channel()) return kSound;
    if (!channels_.find(end.id)) return "it is a channel without a record as one";
    const Endpoint* parent = ids_.find(end.parent);
    const bool has_session = parent && parent->kind == IdKind::Session;
    return has_session || !is_live(handshake_.state(end)) ? kSound : "it is a live channel of no session";
  });
}

void Sessions::link() {
  for (const auto& [id, end] : ids_.all()) {
    if (end.kind == IdKind::Session) sessions_[id];
    const State state = end.is_channel() ? handshake_.state(end) : State::Closed;
    if (is_live(state)) sessions_[end.parent].live.insert(id);
    if (state == State::Connecting) sessions_[end.parent].awaited.insert(id);
  }
}

}  // namespace madmux::cm
