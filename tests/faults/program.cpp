#include "tests/faults/program.hpp"

#include <bit>

#include "src/core/programs/views.hpp"
#include "tests/faults/host.hpp"

namespace madmux::faults {
namespace {

using test::Reply;

constexpr size_t kStoriesMax = 16;

madmux_address socket_address(const Gid& gid, uint16_t port) {
  return cm::to_socket_address(cm::address_of(gid, port));
}

}  // namespace

Program::Program(World& world, Host& its_host, uid_t its_user)
    : host(its_host), user(its_user), world_(world), random_(world.random) {}

void Program::begin(ClientId its_context) {
  batcher_.emplace(world_, host, context = its_context);
  for (unsigned count = random_.percent(50) ? 0 : 1 + random_.below(3); count > 0; --count)
    open_event_channel();
}

Reply Program::call(const test::Call& call) {
  const Reply reply = batcher_->call(call);
  const madmux_id id =
      library::subject_of({{call.record[0]}, std::span(call.record).subspan(sizeof(library::RecordHeader))});
  if (world_.tracing)
    fmt::print("program{} calls op {} on ID {}: {}\n", context, static_cast<int>(call.op()), id, reply.error);
  require(reply.error != MADMUX_E_LOST, "ownership: program {} lost an event channel", context);
  require(reply.error != MADMUX_E_UNKNOWN_ID || !stories_.contains(id), "ownership: program {} lost ID {}",
          context, id);
  return reply;
}

void Program::act() {
  if (!host.is_up()) return;
  if (random_.percent(3)) return trespass();
  if (!event_channels_.empty() && random_.percent(1)) return replace_event_channel();
  if (random_.percent(2)) return host.find_neighbour(random_.pick(world_.addresses()));
  if (random_.below(kStoriesMax) >= stories_.size()) return random_.percent(20) ? listen() : connect();

  const auto [id, story] = random_.pick(stories_);
  const bool up = story.phase == Phase::Established;
  if (story.session == 0 && random_.percent(20)) return hand_off(id);
  if (story.event_channel != kNoClient && random_.percent(20)) return migrate(id);
  if (story.note == 0 && random_.percent(10)) return ask_for_note(id);
  if (story.phase == Phase::Listening && random_.percent(80)) return;
  if (story.phase == Phase::Ended || random_.percent(15)) return destroy(id);
  if (up && story.is_session && random_.percent(40)) {
    add_channels(id);
  } else if (up) {
    disconnect(id);
  } else if (random_.percent(10)) {
    reject(id);
  } else {
    answer(id);
  }
}

std::optional<madmux_id> Program::create(bool sidr, ClientId event_channel) {
  const madmux_id named = random_.percent(50) ? batcher_->next_id() : 0;
  const unsigned run = host.run();
  const Reply reply =
      call(library::Create{.id = named,
                           .port_space = sidr ? uint16_t{MADMUX_PS_UDP} : uint16_t{MADMUX_PS_TCP},
                           .event_channel = event_channel});
  if (reply.error != 0) {
    require(reply.error == MADMUX_E_LIMIT, "service: program {} cannot create an ID: {}", context,
            reply.error);
    if (host.run() == run) host.check_refusal(context);  // a restart may have made room since
    return std::nullopt;
  }
  const madmux_id id = named != 0 ? named : reply.id;
  require(!stories_.contains(id), "ownership: ID {} was made twice", id);
  stories_[id] = {.phase = Phase::Connecting, .is_sidr = sidr, .event_channel = event_channel};
  const auto set = [&](uint64_t option, uint64_t value) {
    batcher_->call_quietly(library::SetOption{id, option, value});
  };
  if (random_.percent(50)) set(MADMUX_OPT_CM_TIMEOUT, 16 + random_.below(5));
  if (random_.percent(50)) set(MADMUX_OPT_CM_RETRIES, 1 + random_.below(4));
  if (random_.percent(25)) set(MADMUX_OPT_TIMEWAIT_EVENT, 1);
  if (random_.percent(25)) set(MADMUX_OPT_MANUAL_DREP, 1);
  if (host.kernel()) {
    const bool chooses = random_.percent(25);
    stories_[id].traffic_class = chooses ? 32 * random_.below(2) : FakeUcma::kDefaultTos;
    if (chooses) set(MADMUX_OPT_TOS, stories_[id].traffic_class);
  }
  return id;
}

void Program::listen() {
  const bool sidr = random_.percent(20);
  const auto id = create(sidr, any_event_channel());
  if (!id) return;
  library::Bind bind{*id};
  const Gid local = random_.percent(70) ? Gid{} : random_.pick(host.own_gids());
  bind.wish.local = socket_address(local, kFirstServicePort + random_.below(kServicePorts));
  if (random_.percent(10)) bind.wish.remote = socket_address(random_.pick(world_.addresses()), 0);
  if (call(bind).error != 0 || call(library::Listen{*id, 1 + random_.below(4)}).error != 0)
    return destroy(*id);
  stories_.at(*id).phase = Phase::Listening;
}

// Private data repeats the QP number, so that the other end can tell that it arrived intact.
madmux_conn_params Program::params_for(Story& story) {
  madmux_conn_params params{};
  params.qp_num = story.qpn = static_cast<uint32_t>(world_.new_serial());
  params.private_data_len = sizeof story.qpn;
  std::memcpy(params.private_data, &story.qpn, sizeof story.qpn);
  return params;
}

void Program::connect() {
  const bool sidr = random_.percent(15), is_session = !sidr && random_.percent(25);
  const auto id = create(sidr, is_session ? kNoClient : any_event_channel());
  if (!id) return;
  const Gid to = random_.pick(world_.addresses());
  library::Resolve resolve{*id};
  library::ResolveBody& wish = resolve.wish;
  wish.destination = socket_address(to, kFirstServicePort + random_.below(kServicePorts));
  wish.source = wish.routed_source = socket_address(host.own_gids()[to.is_ipv4() ? 0 : 1], 0);
  require(call(resolve).error == 0, "drain: program {} cannot resolve {}", context, to.to_ip_string());
  if (is_session) {
    if (!add_channels(*id)) destroy(*id);
    return;
  }
  const bool had_to_wait = host.waits_for_destroys(user);
  const int error = call(library::Connect{*id, params_for(stories_.at(*id))}).error;
  require(error == 0 || (error == MADMUX_E_LIMIT && (had_to_wait || host.waits_for_destroys(user))),
          "service: program {} cannot connect", context);
  if (error != 0) destroy(*id);
}

bool Program::add_channels(madmux_id session) {
  const uint32_t count = 1 + random_.below(3);
  Stories added;
  for (uint32_t index = 0; index < count; ++index) {
    Story channel{
        .phase = Phase::Connecting, .session = session, .traffic_class = stories_.at(session).traffic_class};
    const Reply reply = call(library::AddChannel{session, index, count, params_for(channel)});
    if (reply.error != 0) return false;
    added[reply.id] = channel;
  }
  stories_.merge(added);
  stories_.at(session).is_session = true;
  stories_.at(session).phase = Phase::Connecting;
  return true;
}

// A call that fails has crossed an event, which is still to be read unless an event channel holds it back.
void Program::answer(madmux_id id) {
  Story& story = stories_.at(id);
  if (story.phase == Phase::Requested) {
    const bool accepted = call(library::Accept{id, params_for(story)}).error == 0;
    if (accepted) story.phase = Phase::Accepted;
    if (accepted ? story.is_sidr && story.event_channel != kNoClient : story.may_end_unheard) destroy(id);
  } else if (story.phase == Phase::Responded) {
    call(library::Establish{id});
  } else if (story.phase == Phase::Closing || std::exchange(story.may_owe_drep, false)) {
    disconnect(id);
  }
}

void Program::reject(madmux_id id) {
  if (call(library::Reject{id}).error == 0 && stories_.at(id).event_channel != kNoClient) destroy(id);
}

void Program::ask_for_note(madmux_id id) {
  const library::Note wanted{id, stories_.at(id).note = static_cast<uint32_t>(world_.new_serial()),
                             random_.percent(50) ? 0 : random_.below(60'000),
                             std::bit_cast<madmux_gid>(random_.pick(world_.addresses()).bytes)};
  require(call(wanted).error == 0, "service: program {} was refused a note", context);
}

void Program::disconnect(madmux_id id) { call(library::Disconnect{id}); }

void Program::destroy(madmux_id id) {
  require(call(library::Destroy{id}).error == 0, "drain: program {} cannot destroy ID {}", context, id);
  std::erase_if(stories_,
                [id](const auto& entry) { return entry.first == id || entry.second.session == id; });
}

void Program::become_obliging() {
  obliging_ = true;
  if (!host.is_up()) return world_.after(1s, [this] { become_obliging(); });
  for (const auto& [id, story] : Stories(stories_)) answer(id);
}

void Program::check_handshakes_ended() const {
  for (const auto& [id, story] : stories_) {
    require(
        story.phase == Phase::Listening || story.phase == Phase::Established || story.phase == Phase::Ended,
        "drain: ID {} of program {} still waits for an event", id, context);
    require(story.note == 0, "drain: ID {} still waits for a note", id);
  }
}

}  // namespace madmux::faults
