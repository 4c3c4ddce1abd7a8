// How a program's IDs change owners: hand-offs, event channels, and attempts on those of others.

#include "tests/faults/host.hpp"
#include "tests/faults/program.hpp"

namespace madmux::faults {
namespace {

// The daemon's end of a socket pair has another cookie than the end that the program keeps.
test::Call showing(test::Call call, uint64_t cookie) {
  call.cookie = cookie;
  return call;
}

}  // namespace

template <typename Body>
Program::Descriptor Program::open(Body body) {
  body.cookie = world_.new_serial();
  const test::Reply reply = call(showing(body, world_.new_serial()));
  require(reply.error == 0 && host.keeps_socket_of(reply.id),
          "ownership: a socket that program {} has passed is not kept", context);
  return {reply.id, body.cookie};
}

void Program::open_event_channel() {
  event_channels_.push_back(open(library::OpenEventChannel{}));
  batcher_->add_event_channel(event_channels_.back().context);
}

void Program::replace_event_channel() {
  open_event_channel();
  const ClientId closed = event_channels_.front().context;
  event_channels_.erase(event_channels_.begin());
  batcher_->remove_event_channel(closed);
  host.close_context(closed);
  ++world_.tally["programs: event channels closed"];
  for (const auto& [id, story] : Stories(stories_)) {
    if (story.event_channel == closed) require_gone(id);
  }
}

void Program::require_gone(madmux_id id) {
  stories_.erase(id);
  require(call(library::Query{id}).error == MADMUX_E_UNKNOWN_ID, "ownership: program {} still has ID {}",
          context, id);
}

ClientId Program::any_event_channel() {
  return event_channels_.empty() ? kNoClient : random_.pick(event_channels_).context;
}

void Program::hand_off(madmux_id id) {
  const Descriptor parcel = open(library::Export{id});
  Stories moving;
  for (const auto& [other, story] : Stories(stories_)) {
    if (other == id || story.session == id) moving.insert(stories_.extract(other));
  }
  require_gone(id);
  world_.after(random_.up_to(1min), [this, parcel, id, moving] {
    Program* heir = host.any_program();
    if (heir && host.is_up() && random_.percent(90) && heir->receive(parcel, 0, id, moving))
      ++world_.tally["programs: hand-offs"];
    host.close_context(parcel.context);
  });
}

void Program::migrate(madmux_id id) {
  Program& heir = *host.any_program();
  const Story story = stories_.at(id);
  Descriptor from = *std::ranges::find(event_channels_, story.event_channel, &Descriptor::context);
  if (&heir == this) from.cookie = 0;
  if (!heir.receive(from, id, id, {{id, story}})) return;
  ++world_.tally["programs: IDs taken from an event channel"];
  if (&heir != this) require_gone(id);
}

bool Program::receive(const Descriptor& from, madmux_id which, madmux_id id, Stories stories) {
  Story& story = stories.at(id);
  story.was_librdmacms = story.was_librdmacms || story.event_channel != kNoClient;
  story.event_channel = story.is_session ? kNoClient : any_event_channel();
  if (story.event_channel == from.context) return false;
  const test::Call import = showing(library::Import{from.context, which, story.event_channel}, from.cookie);
  const test::Reply reply = call(import);
  if (reply.error == MADMUX_E_LIMIT) return false;
  require(reply.error == 0 && reply.id == id, "ownership: the hand-off of ID {} was lost", id);
  require(call(import).error == MADMUX_E_TAKEN, "ownership: ID {} was imported twice", id);
  story.may_end_unheard = story.may_end_unheard || story.event_channel != kNoClient;
  stories_.erase(id);
  stories_.merge(stories);
  if (obliging_) become_obliging();
  return true;
}

void Program::trespass() {
  using library::Op;
  const Program* victim = host.any_program();
  if (victim == this || victim->stories_.empty()) return;
  const auto [id, story] = random_.pick(victim->stories_);
  ++world_.tally["programs: reached for another's ID"];
  if (story.event_channel != kNoClient && random_.percent(50)) {
    const uint64_t cookie = random_.percent(50) ? 0 : world_.new_serial();
    require(call(showing(library::Import{story.event_channel, id}, cookie)).error == MADMUX_E_TAKEN,
            "ownership: program {} took ID {} without its descriptor", context, id);
    return;
  }
  constexpr std::array kOps{Op::Destroy,    Op::Accept, Op::Reject,    Op::Establish, Op::Query,
                            Op::Disconnect, Op::Export, Op::SetOption, Op::Note};
  test::Call attempt = library::Query{id};
  attempt.record[0] = static_cast<uint8_t>(random_.pick(kOps));
  require(call(attempt).error == MADMUX_E_UNKNOWN_ID, "ownership: program {} reached another's ID {}",
          context, id);
}

}  // namespace madmux::faults
