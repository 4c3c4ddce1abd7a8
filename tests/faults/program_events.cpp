// A program's reading of its events, each held against its own story of the ID.

#include "tests/faults/host.hpp"
#include "tests/faults/program.hpp"

namespace madmux::faults {

// It reads only when told to, so a missing notification leaves a handshake unfinished.
void Program::notify() {
  if (std::exchange(will_read_, true)) return;
  const Duration delay = obliging_ ? 1ms : random_.up_to(1s);
  world_.at(std::max(reads_at, world_.now() + delay), [this] {
    will_read_ = false;
    if (alive && host.is_up()) read_events();
  });
}

void Program::read_events() {
  while (const auto taken = batcher_->take_event()) {
    const madmux_event& event = *taken;
    if (world_.tracing) fmt::print("program{} reads event {} of ID {}\n", context, event.type, event.id);
    note(event);
    if (obliging_ || random_.percent(70)) answer(event.id);
  }
}

void Program::learn_peer(madmux_id id) {
  const madmux_info info = call(library::Query{id}).info;
  Story& story = stories_.at(id);
  story.peer_guid = host.kernel() ? host.peer_guid_in_kernel(id) : info.peer_guid;
  story.peer_qpn = info.peer.qp_num;
  require(!world_.host_guids.contains(story.peer_guid) ||
              std::memcmp(info.peer.private_data, &story.peer_qpn, sizeof story.peer_qpn) == 0,
          "ownership: ID {} got another connection's private data", id);
  require(info.passive || info.path.traffic_class == story.traffic_class,
          "service: ID {} has traffic class {} in place of {}", id, info.path.traffic_class,
          story.traffic_class);
}

void Program::note(const madmux_event& event) {
  if (event.type == MADMUX_EVENT_REQUEST) {
    const auto listener = stories_.find(event.listener);
    require(listener != stories_.end() && listener->second.phase == Phase::Listening,
            "ownership: program {} got a request of another's listener", context);
    const Story request{.phase = Phase::Requested,
                        .is_sidr = listener->second.is_sidr,
                        .event_channel = listener->second.event_channel,
                        .may_end_unheard = listener->second.event_channel != kNoClient};
    require(stories_.emplace(event.id, request).second, "ownership: request {} came twice", event.id);
    return learn_peer(event.id);
  }
  require(stories_.contains(event.id), "ownership: program {} got an event of ID {}", context, event.id);
  Story& story = stories_.at(event.id);
  const Phase before = story.phase;
  if (event.type == MADMUX_EVENT_RESULT) {
    require(std::exchange(story.note, 0) == event.channel_index, "accounting: ID {} got a stray note",
            event.id);
    ++world_.tally["programs: notes"];
    return;
  }
  require(before != Phase::Ended, "accounting: ID {} got an event after its final one", event.id);
  if (event.is_final) {
    require(
        before != Phase::Established || event.type != MADMUX_EVENT_UNREACHABLE || event.status != ETIMEDOUT,
        "agreement: established ID {} has timed out", event.id);
    story.phase = Phase::Ended;
    story.may_owe_drep = host.kernel() && event.type == MADMUX_EVENT_DISCONNECTED && !story.is_session;
    ++world_.tally["programs: final events"];
    return;
  }
  if (event.type == MADMUX_EVENT_UNREACHABLE && (story.was_librdmacms || story.event_channel != kNoClient)) {
    ++world_.tally["programs: told of a peer's new MAC"];
    return;
  }
  if (story.is_session) return note_session(event, story);

  if (event.type == MADMUX_EVENT_RESPONSE && before == Phase::Connecting) {
    story.phase = Phase::Responded;
    learn_peer(event.id);
  } else if (event.type == MADMUX_EVENT_ESTABLISHED &&
             (before == Phase::Responded || before == Phase::Accepted)) {
    story.phase = Phase::Established;
    ++world_.tally["programs: established"];
  } else {
    require(event.type == MADMUX_EVENT_DISCONNECTED && before != Phase::Closing,
            "accounting: ID {} got event {} out of turn", event.id, event.type);
    story.phase = Phase::Closing;
  }
}

void Program::note_session(const madmux_event& event, Story& session) {
  const bool responds = event.type == MADMUX_EVENT_SESSION_RESPONSE;
  session.phase = responds ? Phase::Responded : Phase::Established;
  if (event.type != MADMUX_EVENT_SESSION_UP) return;
  ++world_.tally["programs: sessions up"];
  for (auto& [id, channel] : stories_) {
    if (channel.session != event.id || channel.phase != Phase::Connecting) continue;
    channel.phase = Phase::Established;
    learn_peer(id);
  }
}

}  // namespace madmux::faults
