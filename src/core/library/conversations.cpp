#include "src/core/library/conversations.hpp"

#include "src/core/programs/views.hpp"

namespace madmux::library {
namespace {

constexpr uint64_t kLargestSequence = uint64_t{1} << 62;
// Others share the quotas, so only a part of the room is promised.
constexpr uint32_t kSureCreates = 256, kRoomForSureCreates = 4 * kSureCreates;

bool found_port_taken(Op op, cm::Status status) {
  return (op == Op::Bind || op == Op::Listen || op == Op::Resolve) &&
         (status == MADMUX_E_IN_USE || status == MADMUX_E_WILDCARD);
}

}  // namespace

void Conversations::begin(ClientId program, const Welcome& welcome) {
  programs_.calls.reserve_ids(program);
  conversations_[program].out.add(&welcome);
}

void Conversations::end(ClientId context) {
  conversations_.erase(context);
  programs_.events.forget_withdrawn(context);
}

Verdict Conversations::receive(ClientId program, std::span<const uint8_t> datagram, const Passed& passed,
                               IfPortTaken if_taken) {
  Conversation& conversation = conversations_.at(program);
  auto reader = Reader::of(datagram);
  const bool goes_on = std::exchange(conversation.is_waiting, false);
  if (!reader || reader->count > kCallsPerDatagramMax ||
      (!goes_on && reader->header.sequence <= conversation.last_received) ||
      reader->header.sequence > kLargestSequence) {
    return Verdict::Malformed;
  }
  static const Passed kNothing;
  for (uint64_t sequence = reader->header.sequence; const auto call = reader->next(); ++sequence) {
    if (sequence <= conversation.last_received) continue;
    const uint64_t before = std::exchange(conversation.last_received, sequence);
    const Verdict verdict = answer(program, conversation, *call,
                                   sequence == reader->header.sequence ? passed : kNothing, if_taken);
    if (verdict != Verdict::GoOn) {
      conversation.last_received = before;
      conversation.is_waiting = true;
      return verdict;
    }
    conversation.out.mark_answered(sequence);
  }
  return Verdict::GoOn;
}

Verdict Conversations::answer(ClientId context, Conversation& conversation, const Record& call,
                              const Passed& passed, IfPortTaken if_taken) {
  const auto op = static_cast<Op>(call.header.type);
  const uint64_t sequence = conversation.last_received;
  cm::Outcome outcome{.sequence = sequence, .operation = call.header.type};
  const auto user_data = [&] {
    const cm::Endpoint* end = programs_.find(context, subject_of(call));
    return end ? std::optional(end->options.user_data) : std::nullopt;
  };
  auto user_data_before = std::exchange(conversation.destroyed_user_data, {});
  if (!user_data_before) user_data_before = user_data();
  // As in Linux, anybody may bind a port once its ID's destroy or its channel's close has returned.
  if (op == Op::CheckEventChannel) {
    const cm::Context* closing = programs_.contexts.find_closing(call.as<CheckEventChannel>().event_channel);
    if ((closing && closing->opener == context) || is_releasing_(context)) return Verdict::Waiting;
  }
  if (only_reads(op)) {
    answer_reader(context, conversation, call, {sequence, user_data_before.value_or(0)});
    return Verdict::GoOn;
  }
  const bool has_note = call.header.flags & RecordHeader::kNoted;
  if (sequence > programs_.calls.of(context).last_sequence) {
    outcome.status = operations_.carry_out(context, call, passed, outcome.made);
    if (outcome.status == cm::kLater) return Verdict::Waiting;
    if (outcome.status == cm::kPortEnding) {
      if (if_taken != IfPortTaken::Refuse) return Verdict::PortEnding;
      outcome.status = MADMUX_E_IN_USE;
    }
    if (if_taken == IfPortTaken::Stop && found_port_taken(op, outcome.status)) return Verdict::PortTaken;
    if (has_note && op != Op::Create) {
      // A call that does not fit the state has crossed an event, which says all that there is to say.
      const bool is_news = op == Op::Resolve || (outcome.status != 0 && outcome.status != MADMUX_E_STATE);
      const cm::Endpoint* end = programs_.find(context, subject_of(call));
      if (end && is_news) programs_.notes.add_outcome(*end, op, outcome.status);
      outcome.status = 0;
    }
    programs_.calls.record(context, outcome);
    settle_();
  } else if (const cm::Outcome before = programs_.calls.recall(context, sequence);
             before.operation == outcome.operation) {
    outcome = before;
    // The last run may have been killed before anybody kept the socket.
    const bool opens = op == Op::Export || op == Op::OpenEventChannel || op == Op::OpenDoor;
    const cm::Context* opened = opens && passed.adopt ? programs_.contexts.find(outcome.made) : nullptr;
    if (opened && opened->opener == context) passed.adopt(*opened);
  }
  if (op == Op::Destroy && is_releasing_(context)) {
    conversation.destroyed_user_data = user_data_before;
    return Verdict::Waiting;
  }
  if (outcome.status == 0 && call.header.flags & RecordHeader::kQuiet) return Verdict::GoOn;
  if (has_note && op == Op::Create && outcome.status != 0)
    note_refusal(context, conversation, call.as<Create>(), outcome.status);
  if (op == Op::Destroy)
    std::erase_if(conversation.refused, [&](const RefusedCreate& one) { return one.id == subject_of(call); });

  Result result{sequence, user_data().value_or(user_data_before.value_or(0)), outcome.status};
  std::optional<Details> details;
  if (outcome.status == 0) {
    result.new_id = outcome.made;
    const cm::Endpoint* end = programs_.find(context, op == Op::Import ? outcome.made : subject_of(call));
    if (end && (op == Op::Bind || op == Op::Resolve || op == Op::Import || op == Op::Join))
      details = details_of(*end, sequence);
    if (end && op == Op::Join) {
      details->joined = call.as<Join>().wish;
      details->group = programs_.memberships.way_of(*end, call.as<Join>());
    }
  }
  conversation.out.add(details ? &*details : nullptr, &result);
  return Verdict::GoOn;
}

// With no ID there is nothing to save a note with. A next run that reads the call again finds it in the log.
void Conversations::note_refusal(ClientId caller, Conversation& conversation, const Create& create,
                                 cm::Status status) {
  const cm::Context* channel = programs_.contexts.find_own(caller, create.event_channel);
  if (!channel || channel->role != cm::Role::EventChannel) return;
  if (conversation.refused.size() == kSureCreates) return;  // The preload has no more under way.
  conversation.refused.push_back({channel->id, create.id, status});
  programs_.events.wake(channel->id);
}

// These change nothing, so a repeat is simply answered afresh.
void Conversations::answer_reader(ClientId context, Conversation& conversation, const Record& call,
                                  Result result) {
  const auto op = static_cast<Op>(call.header.type);
  const cm::Endpoint* end = programs_.find(context, subject_of(call));
  if (op == Op::Query && end) {
    const Details details = details_of(*end, result.sequence);
    return conversation.out.add(&details, &result);
  }
  if (op == Op::GetPort) {
    Port port;
    result.error = cm::describe_port(ports_, call.as<GetPort>().index, port.port);
    return conversation.out.add(result.error == 0 ? &port : nullptr, &result);
  }
  if (op == Op::GetGid) {
    PortGid entry;
    result.error =
        cm::describe_gid(ports_, call.as<GetGid>().port_index, call.as<GetGid>().index, entry.entry);
    return conversation.out.add(result.error == 0 ? &entry : nullptr, &result);
  }
  if (op == Op::Query || op == Op::GetChannel) {
    result.error = end ? programs_.sessions.channel_at(*end, call.as<GetChannel>().index, result.new_id)
                       : MADMUX_E_UNKNOWN_ID;
  }
  if (op == Op::CheckEventChannel &&
      !programs_.contexts.find_own(context, call.as<CheckEventChannel>().event_channel))
    result.error = MADMUX_E_UNKNOWN_ID;
  if (result.error != 0 || !(call.header.flags & RecordHeader::kQuiet)) conversation.out.add(&result);
}

Details Conversations::details_of(const cm::Endpoint& end, uint64_t as_of) const {
  Details details{.as_of = as_of, .info = programs_.query(end)};
  for (uint32_t state = MADMUX_QPS_INIT; madmux_qp_attr & attr : details.qp_attrs) {
    if (programs_.qp_attr(end, state++, attr) != 0) attr = {};
  }
  const PortInfo* port = end.is_sidr() && end.port != cm::kNoPort ? &ports_.at(end.port) : nullptr;
  if (const GidEntry* entry =
          port ? port->entry_for(end.source_gid(), port->default_roce, end.netdev) : nullptr)
    details.for_groups = {entry->netdev_index, entry->index, static_cast<uint16_t>(entry->roce)};
  details.private_data_room = programs_.private_data_room(end);
  details.more = programs_.more_from_peer(end);
  return details;
}

template <typename Add>
void Conversations::send_events(ClientId context, uint64_t as_of, size_t most, Add add) {
  cm::EventQueues& events = programs_.events;
  for (const bool requests : {false, true}) {
    for (; most > 0; --most) {
      const uint64_t number = events.send_next(context, requests, requests ? kRequestWindow : kEventWindow);
      if (number == 0) break;
      const cm::Event& waiting = events.at(number);
      const cm::Endpoint& end = programs_.ids.at(waiting.id);
      EventRecord event{number, end.is_channel() ? end.parent : 0, programs_.view(waiting)};
      if (const auto* peer = std::get_if<cm::PeerMessage>(&waiting.body)) event.more = peer->params.more;
      if (requests) event.event.listener = end.parent;
      std::optional<Details> details;
      const bool resolves =
          waiting.type == MADMUX_EVENT_RESULT && waiting.cause == static_cast<uint8_t>(Op::Resolve);
      if (requests || resolves || waiting.type == MADMUX_EVENT_RESPONSE) details = details_of(end, as_of);
      add(details ? &*details : nullptr, event);
    }
  }
}

// Each event has a datagram, so that each wakes a reader. None is withdrawn: as in Linux, a request that its
// peer has given up is still read, and its accept fails.
std::vector<Bytes> Conversations::collect_for_event_channel(const cm::Context& channel, size_t events) {
  programs_.events.forget_withdrawn(channel.id);
  const uint64_t as_of = programs_.calls.of(channel.opener).last_sequence;
  std::vector<Bytes> datagrams;
  if (Conversation* opener = find_in(conversations_, channel.opener)) {
    std::erase_if(opener->refused, [&](const RefusedCreate& one) {
      if (one.event_channel != channel.id || datagrams.size() == events) return false;
      EventRecord note{};
      note.event.type = MADMUX_EVENT_RESULT;
      note.event.id = one.id;
      note.event.status = static_cast<uint32_t>(-one.status);
      note.event.cause = static_cast<uint8_t>(Op::Create);
      datagrams.push_back(datagram_of(note, as_of));
      return true;
    });
  }
  send_events(channel.id, as_of, events - datagrams.size(),
              [&](const Details* details, const EventRecord& event) {
                datagrams.push_back(datagram_of(event, as_of));
                if (details) append_record(datagrams.back(), *details);
              });
  return datagrams;
}

std::vector<Bytes> Conversations::collect(ClientId context, size_t events) {
  const cm::Context* who = programs_.contexts.find(context);
  if (who && who->role == cm::Role::EventChannel) return collect_for_event_channel(*who, events);
  const auto found = conversations_.find(context);
  if (found == conversations_.end()) return {};
  Conversation& conversation = found->second;
  const cm::CallLog& log = programs_.calls.of(context);
  for (const Range* range : {&log.ids, &log.spare_ids}) {
    if (range->end > conversation.ids_told) conversation.out.add(range);
  }
  conversation.ids_told = log.spare_ids.end;
  for (const uint64_t number : programs_.events.take_withdrawn(context)) {
    const Withdrawal withdrawal{number};
    conversation.out.add(&withdrawal);
  }
  send_events(
      context, conversation.last_received, events,
      [&](const Details* details, const EventRecord& event) { conversation.out.add(details, &event); });
  std::erase_if(conversation.refused,
                [this](const RefusedCreate& one) { return !programs_.contexts.find(one.event_channel); });
  const bool is_sure = conversation.refused.empty() && programs_.ids.has_room(context, kRoomForSureCreates) &&
                       !programs_.contexts.at(context).credentials.is_invited;
  return conversation.out.finish(is_sure ? kSureCreates : 0);
}

}  // namespace madmux::library
