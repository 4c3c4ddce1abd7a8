#include "tests/faults/program.hpp"

#include "src/core/programs/views.hpp"
#include "tests/faults/host.hpp"

namespace madmux::faults {
namespace {

using library::Op;
using library::Reply;
using library::Request;

constexpr size_t kStoriesMax = 16;

madmux_address socket_address(const Gid& gid, uint16_t port) {
  return cm::to_socket_address(cm::address_of(gid, port));
}

}  // namespace

Program::Program(World& world, Host& its_host, uid_t its_user)
    : host(its_host), user(its_user), world_(world), random_(world.random) {}

Reply Program::call(Request request) {
  request.sequence = ++sequence_;
  const Reply reply = batcher ? batcher->call(request) : host.call(context, request);
  if (world_.tracing) {
    fmt::print("program{} calls op {} on ID {}: {}\n", context, static_cast<int>(request.op), request.id,
               reply.error);
  }
  require(reply.error != MADMUX_E_LOST, "ownership: program {} lost its context", context);
  require(reply.error != MADMUX_E_UNKNOWN_ID || !stories_.contains(request.id),
          "ownership: program {} lost ID {}", context, request.id);
  return reply;
}

Reply Program::call(Op op, madmux_id id, uint32_t small, uint64_t large) {
  return call({.op = op, .small = small, .id = id, .large = large});
}

void Program::act() {
  if (!host.is_up()) return;
  if (random_.percent(3)) return trespass();
  if (random_.below(kStoriesMax) >= stories_.size()) return random_.percent(20) ? listen() : connect();

  const auto [id, story] = random_.pick(stories_);
  const bool up = story.phase == Phase::Established;
  if (story.session == 0 && random_.percent(20)) return hand_off(id);
  if (story.phase == Phase::Listening && random_.percent(80)) return;
  if (story.phase == Phase::Ended || random_.percent(15)) return destroy(id);
  if (up && story.is_session && random_.percent(40)) {
    add_channels(id);
  } else if (up) {
    disconnect(id);
  } else if (random_.percent(10)) {
    call(Op::Reject, id);
  } else {
    answer(id);
  }
}

std::optional<madmux_id> Program::create(bool sidr) {
  const Reply reply = call(Op::Create, 0, sidr ? MADMUX_PS_UDP : MADMUX_PS_TCP);
  if (reply.error != 0) return std::nullopt;
  require(!stories_.contains(reply.id), "ownership: ID {} was made twice", reply.id);
  stories_[reply.id] = {.phase = Phase::Connecting, .is_sidr = sidr};
  call(Op::SetOption, reply.id, MADMUX_OPT_CM_TIMEOUT, 16 + random_.below(5));
  if (random_.percent(50)) call(Op::SetOption, reply.id, MADMUX_OPT_CM_RETRIES, 1 + random_.below(4));
  if (random_.percent(25)) call(Op::SetOption, reply.id, MADMUX_OPT_TIMEWAIT_EVENT, 1);
  if (random_.percent(25)) call(Op::SetOption, reply.id, MADMUX_OPT_MANUAL_DREP, 1);
  return reply.id;
}

void Program::listen() {
  const auto id = create(random_.percent(20));
  if (!id) return;
  Request bind{.op = Op::Bind, .id = *id};
  const Gid local = random_.percent(70) ? Gid{} : random_.pick(host.own_gids());
  bind.body.bind.local = socket_address(local, kFirstServicePort + random_.below(kServicePorts));
  if (random_.percent(10)) bind.body.bind.remote = socket_address(random_.pick(world_.addresses()), 0);
  if (call(bind).error != 0 || call(Op::Listen, *id, 1 + random_.below(4)).error != 0) return destroy(*id);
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
  const bool sidr = random_.percent(15);
  const auto id = create(sidr);
  if (!id) return;
  const Gid to = random_.pick(world_.addresses());
  Request resolve{.op = Op::Resolve, .id = *id};
  library::ResolveBody& wish = resolve.body.resolve;
  wish.destination = socket_address(to, kFirstServicePort + random_.below(kServicePorts));
  wish.source = wish.routed_source = socket_address(host.own_gids()[to.is_ipv4() ? 0 : 1], 0);
  require(call(resolve).error == 0, "drain: program {} cannot resolve {}", context, to.to_ip_string());
  if (!sidr && random_.percent(25)) {
    if (!add_channels(*id)) destroy(*id);
    return;
  }
  Request request{.op = Op::Connect, .id = *id};
  request.body.conn = params_for(stories_.at(*id));
  require(call(request).error == 0, "drain: program {} cannot connect", context);
}

bool Program::add_channels(madmux_id session) {
  const uint32_t count = 1 + random_.below(3);
  Stories added;
  for (uint32_t index = 0; index < count; ++index) {
    Story channel{.phase = Phase::Connecting, .session = session};
    Request request{.op = Op::AddChannel, .small = index, .id = session, .large = count};
    request.body.conn = params_for(channel);
    const Reply reply = call(request);
    if (reply.error != 0) return false;
    added[reply.id] = channel;
  }
  stories_.merge(added);
  stories_.at(session).is_session = true;
  stories_.at(session).phase = Phase::Connecting;
  return true;
}

// A call that fails has crossed an event, which is still to be read.
void Program::answer(madmux_id id) {
  Story& story = stories_.at(id);
  if (story.phase == Phase::Requested) {
    Request request{.op = Op::Accept, .id = id};
    request.body.conn = params_for(story);
    if (call(request).error == 0) story.phase = Phase::Accepted;
  } else if (story.phase == Phase::Responded) {
    call(Op::Establish, id);
  } else if (story.phase == Phase::Closing) {
    call(Op::Disconnect, id);
  }
}

void Program::disconnect(madmux_id id) { call(Op::Disconnect, id); }

void Program::destroy(madmux_id id) {
  require(call(Op::Destroy, id).error == 0, "drain: program {} cannot destroy ID {}", context, id);
  std::erase_if(stories_,
                [id](const auto& entry) { return entry.first == id || entry.second.session == id; });
}

void Program::hand_off(madmux_id id) {
  Request request{.op = Op::Export, .id = id};
  if (!batcher) request.body.key = host.open_hand_off(user);
  const Reply reply = call(request);
  require(reply.error == 0, "ownership: program {} cannot export ID {}", context, id);
  const library::Key key = batcher ? reply.body.welcome.key : request.body.key;
  Stories moving;
  for (const auto& [other, story] : Stories(stories_)) {
    if (other == id || story.session == id) moving.insert(stories_.extract(other));
  }
  require(call(Op::Query, id).error == MADMUX_E_UNKNOWN_ID, "ownership: an exported ID has two owners");
  world_.after(random_.up_to(1min), [this, key, id, moving] {
    Program* heir = host.any_program();
    if (heir && host.is_up() && random_.percent(90)) heir->receive(key, id, moving);
    host.close_context(key.context);
  });
}

void Program::receive(const library::Key& key, madmux_id id, Stories stories) {
  Request request{.op = Op::Import};
  request.body.key = key;
  const Reply reply = call(request);
  if (reply.error == MADMUX_E_LIMIT) return;
  require(reply.error == 0 && reply.id == id, "ownership: the hand-off of ID {} was lost", id);
  require(call(request).error == MADMUX_E_TAKEN, "ownership: ID {} was imported twice", id);
  ++world_.tally["programs: hand-offs"];
  stories_.merge(stories);
  if (obliging_) become_obliging();
}

void Program::trespass() {
  const Program* victim = host.any_program();
  if (victim == this || victim->stories_.empty()) return;
  constexpr std::array kOps{Op::Destroy, Op::Accept,     Op::Reject, Op::Establish,
                            Op::Query,   Op::Disconnect, Op::Export, Op::SetOption};
  const madmux_id id = random_.pick(victim->stories_).first;
  require(call(random_.pick(kOps), id).error == MADMUX_E_UNKNOWN_ID,
          "ownership: program {} reached another's ID {}", context, id);
  ++world_.tally["programs: reached for another's ID"];
}

void Program::become_obliging() {
  obliging_ = true;
  if (!host.is_up()) return world_.after(1s, [this] { become_obliging(); });
  for (const auto& [id, story] : stories_) answer(id);
}

void Program::check_handshakes_ended() const {
  for (const auto& [id, story] : stories_) {
    require(
        story.phase == Phase::Listening || story.phase == Phase::Established || story.phase == Phase::Ended,
        "drain: ID {} of program {} still waits for an event", id, context);
  }
}

}  // namespace madmux::faults
