#include "tests/unit/cm/scene.hpp"

#include <fmt/format.h>

namespace madmux::cm_test {
namespace {

// By the public enums' values.
constexpr std::array kStates{"idle",        "bound",     "listening", "resolved",    "connecting",
                             "responded",   "requested", "accepted",  "established", "disconnecting",
                             "peer_closed", "timewait",  "closed"};
constexpr std::array kEvents{"",
                             "request",
                             "response",
                             "established",
                             "rejected",
                             "unreachable",
                             "disconnected",
                             "timewait_exit",
                             "sidr_response",
                             "closed",
                             "address_gone",
                             "device_gone",
                             "session_response",
                             "session_up",
                             "session_failed",
                             "mad",
                             "address_changed"};
constexpr std::array kErrors{"",
                             "E_INVALID",
                             "E_NO_DAEMON",
                             "E_VERSION",
                             "E_AMBIGUOUS",
                             "E_DENIED",
                             "E_LIMIT",
                             "E_AGAIN",
                             "E_INTERRUPTED",
                             "E_UNKNOWN_ID",
                             "E_STATE",
                             "E_IN_USE",
                             "E_NO_ADDRESS",
                             "E_NO_ROUTE",
                             "E_NO_DEVICE",
                             "E_NEED_PATH",
                             "E_TOO_LONG",
                             "E_FORKED",
                             "E_TAKEN",
                             "E_WRONG_DAEMON",
                             "E_LOST",
                             "E_SYSTEM",
                             "E_PROTOCOL",
                             "E_FAMILY",
                             "E_REFUSED",
                             "E_ALREADY",
                             "E_WILDCARD",
                             "E_NAMESPACE"};

std::string joined(const std::string& left, const std::string& right, const char* between = " ") {
  return left.empty() || right.empty() ? left + right : left + between + right;
}

madmux_address address(const Gid& gid, uint16_t port) {
  madmux_address result{};
  result.in.sin_family = AF_INET;
  result.in.sin_port = htons(port);
  std::memcpy(&result.in.sin_addr, &gid.bytes[12], sizeof result.in.sin_addr);
  return result;
}

}  // namespace

Mad Peer::message(Kind kind) const {
  Mad mad = make_message(kind, 0x7ead, kind == Kind::SidrRep ? host_id : id, host_id);
  if (is_request(kind)) {
    mad.set(req::service_id, ip_service_id(kind == Kind::Req ? PortSpace::Tcp : PortSpace::Udp, port));
    write_ip_header(mad, {gid, host, 4000});
  }
  if (kind == Kind::Req) {
    mad.set(req::ca_guid, guid);
    mad.set(req::qpn, qpn);
    mad.set(req::local_gid, gid);
    mad.set(req::remote_gid, host);
    mad.set(req::pkey, 0xffff);
    mad.set(req::mtu, 3);
    mad.set(req::hop_limit, 64);
    mad.set(req::remote_cm_timeout, 20);
    mad.set(req::local_cm_timeout, 20);
    mad.set(req::ack_timeout, 19);
    mad.set(req::max_cm_retries, 2);
  }
  if (kind == Kind::Rep) mad.set(rep::ca_guid, guid);
  if (kind == Kind::Rep) mad.set(rep::qpn, qpn);
  if (kind == Kind::SidrRep) mad.set(sidr_rep::qpn, qpn);
  if (kind == Kind::Mra) mad.set(mra::service_timeout, 24);
  if (kind == Kind::Rej) mad.set(rej::reason, 28);
  if (kind == Kind::Dreq) mad.set(dreq::remote_qpn, host_qpn);
  return mad;
}

void Peer::learn(const Mad& mad) {
  host_id = mad.get32(header::local_id);
  if (kind_of(mad) != Kind::SidrReq) host_qpn = mad.get32(kind_of(mad) == Kind::Req ? req::qpn : rep::qpn);
}

Call request(Op op, madmux_id id) {
  Call call = Query{id};
  call.record[0] = static_cast<uint8_t>(op);
  return call;
}

Bind bind_to(madmux_id id, const Gid& local, uint16_t port, const Gid& remote) {
  Bind bind{id};
  bind.wish.local = address(local, port);
  if (!remote.is_zero()) bind.wish.remote = address(remote, 0);
  return bind;
}

Resolve resolve_to(madmux_id id, const Gid& destination) {
  Resolve resolve{id};
  resolve.wish.destination = address(destination, kPort);
  resolve.wish.routed_source = address(kHost, 0);
  return resolve;
}

Call import_from(const Descriptor& from, madmux_id which, const Descriptor& to) {
  Call call = Import{from.context, which, to.context};
  call.cookie = from.cookie;
  return call;
}

Call export_of(madmux_id id) { return with_socket(Export{id}); }

uint64_t new_cookie() {
  static uint64_t last = 0;
  return ++last;
}

Scene::Scene(bool restarts, HostLimits limits) : host(limits), restarts_(restarts) {
  host.set_port(true, {kHost, kSecondAddress, kGuest});
  program = &open();
}

Scene::~Scene() {
  for (const Program& leaving : programs_) host.close_context(leaving.context);
  for (const uint64_t hand_off : hand_offs_) host.close_context(hand_off);
  for (const uint64_t guest : guests_) host.remove_guest(guest);
  pass(24h);
  EXPECT_TRUE(host.is_empty());
}

// A restart makes an orphan's next message come early, which a test of its own shows.
void Scene::maybe_restart() {
  if (restarts_ && !host.has_orphans()) host.restart();
}

Program& Scene::open(uint32_t uid) { return programs_.emplace_back(Program{host.open_context(uid)}); }

Descriptor Scene::open_event_channel() {
  must(with_socket(OpenEventChannel{}));
  return opened;
}

Descriptor Scene::give(madmux_id which) {
  must(export_of(which));
  return opened;
}

uint64_t Scene::add_guest(const Gid& gid, uint32_t uid) {
  guests_.push_back(host.add_guest(uid));
  EXPECT_TRUE(host.register_gid(guests_.back(), gid));
  return guests_.back();
}

Reply Scene::call(const Program& caller, const Call& request) {
  maybe_restart();
  const Reply reply = host.call(caller.context, {request});
  if (reply.error != 0 || request.cookie == 0) return reply;
  const Bytes& sent = host.socket(caller.context).last_datagram;
  if (const auto body = first_record<OpenEventChannel>(sent)) opened = {reply.id, body->cookie};
  if (const auto body = first_record<OpenDoor>(sent)) opened = {reply.id, body->cookie};
  if (const auto body = first_record<Export>(sent))
    opened = {hand_offs_.emplace_back(reply.id), body->cookie};
  return reply;
}

Reply Scene::must(const Call& request) {
  const Reply reply = call(request);
  EXPECT_EQ(reply.error, 0) << "operation " << static_cast<int>(request.op());
  return reply;
}

madmux_id Scene::create(uint16_t space) {
  const madmux_id made = must(Create{.port_space = space, .event_channel = event_channel.context}).id;
  must(SetOption{made, MADMUX_OPT_CM_RETRIES, 2});
  return made;
}

madmux_id Scene::listen(uint32_t backlog, uint16_t space) {
  listener = create(space);
  must(bind_to(listener, kHost));
  must(Listen{listener, backlog});
  return listener;
}

void Scene::add_channels(unsigned count) {
  for (unsigned index = 0; index < count; ++index) {
    const auto number = static_cast<uint32_t>(channels.size());
    channels.push_back(must(with_qp(AddChannel{id, index, count}, kQpn + number)).id);
    names[channels.back()] = fmt::format("c{}", number);
    peers.push_back({.id = 0x2000 + number, .qpn = 0x300 + number});
  }
  const std::vector<Output> requests = take_mads();
  EXPECT_EQ(requests.size(), count);
  for (const Output& sent : requests)
    peers.at(sent.envelope.mad.get(req::qpn) - kQpn).learn(sent.envelope.mad);
}

void Scene::send(const Peer& from, const Mad& mad) {
  maybe_restart();
  host.send(from.sender, {from.gid, from.host, {.roce = RoceVersion::V2}, mad});
}

void Scene::pass(Time time) {
  for (const Time end = host.now() + time; host.step(end);) maybe_restart();
}

std::deque<test::HeardEvent>& Scene::waiting_events() {
  return host.socket(event_channel.context != 0 ? event_channel.context : program->context).events;
}

madmux_event Scene::take_event() {
  maybe_restart();
  const test::HeardEvent first = waiting_events().at(0);
  must(Take{first.number});
  std::erase_if(waiting_events(), [&](const auto& heard) { return heard.number == first.number; });
  return first.event;
}

// Messages for a client that has left are spaced out, so this waits a moment.
std::vector<Output> Scene::take_mads() {
  pass(1ms);
  return host.take_outputs();
}

Mad Scene::take_mad() {
  const std::vector<Output> outputs = take_mads();
  EXPECT_EQ(outputs.size(), 1U);
  return outputs.at(0).envelope.mad;
}

std::string Scene::mad_words() {
  std::string words;
  for (const auto& [receiver, envelope] : take_mads()) {
    const Kind kind = kind_of(envelope.mad).value_or(Kind::Apr);
    words = joined(words, (receiver == kFabric ? "" : "guest.") + std::string(name_of(kind)));
    if (kind == Kind::Rej || kind == Kind::SidrRep)
      words += fmt::format(":{}", envelope.mad.get(kind == Kind::Rej ? rej::reason : sidr_rep::status));
  }
  return joined(words, host.take_kernel_commands());
}

// The order of events is promised for each ID, so they are sorted by ID.
std::string Scene::event_words() {
  std::map<madmux_id, std::string> by_id;
  while (!waiting_events().empty()) {
    const madmux_event event = take_event();
    const bool is_note = event.type == MADMUX_EVENT_RESULT;
    std::string word = is_note ? fmt::format("note({})", event.channel_index) : kEvents.at(event.type);
    word = joined(names[event.id], word, ".");
    if (event.cause != 0) word += "(" + joined(names[event.channel], kEvents.at(event.cause), ".") + ")";
    if (event.status != 0) word += fmt::format(":{}", event.status);
    by_id[event.id] = joined(by_id[event.id], word + (event.is_final ? "!" : ""));
  }
  std::string words;
  for (const auto& entry : by_id) words = joined(words, entry.second);
  const std::string state = state_of(id);
  return std::exchange(last_state_, state) == state ? words : joined(words, ">" + state);
}

std::string Scene::news() {
  const std::string mads = mad_words();
  return joined(mads, event_words());
}

std::string Scene::after(const Call& request) {
  const int error = call(request).error;
  return joined(kErrors.at(-error), news());
}

std::string Scene::after(const Peer& from, const Mad& mad) {
  send(from, mad);
  return news();
}

std::string Scene::timeline() {
  std::string line;
  const Time start = host.now();
  for (bool ended = false; !ended && host.step(start + 1h);) {
    const double seconds = std::chrono::duration<double>(host.now() - start).count();
    const std::string mads = mad_words(), events = event_words();
    ended = events.ends_with(">closed");
    const std::string words = joined(ended ? "" : mads, events);
    if (!words.empty()) line = joined(line, fmt::format("{:.1f}s {}", seconds, words), ", ");
  }
  return line;
}

std::string Scene::state_of(madmux_id other) {
  const Reply reply = call(Query{other});
  return reply.error == 0 ? kStates.at(reply.info.state) : "gone";
}

madmux_qp_attr Scene::qp_attr(madmux_id which, uint32_t state) {
  return must(Query{which}).qp_attrs.at(state - MADMUX_QPS_INIT);
}

size_t Scene::room() {
  std::vector<madmux_id> made;
  for (Reply reply; made.size() < 20 && (reply = call(Create{.port_space = MADMUX_PS_TCP})).error == 0;)
    made.push_back(reply.id);
  for (const madmux_id spare : made) must(Destroy{spare});
  return made.size();
}

void Scene::hand_over(Program& receiver) {
  const Descriptor parcel = give(id);
  program = &receiver;
  EXPECT_EQ(must(import_from(parcel)).id, id);
}

void Scene::reach(Stage stage) {
  if (stage >= Stage::SessionConnecting) {
    reach_session(stage);
  } else if (stage == Stage::Listening) {
    id = listen();
  } else if (stage == Stage::Requested || stage == Stage::Accepted || stage == Stage::Served ||
             stage == Stage::SidrRequested) {
    reach_passive(stage);
  } else {
    reach_active(stage);
  }
  news();
}

void Scene::reach_active(Stage stage) {
  id = create(stage == Stage::SidrSent ? MADMUX_PS_UDP : MADMUX_PS_TCP);
  must(SetOption{id, MADMUX_OPT_MANUAL_DREP, stage == Stage::PeerClosed});
  must(SetOption{id, MADMUX_OPT_TIMEWAIT_EVENT, stage == Stage::PeerClosed || stage == Stage::Timewait});
  if (stage == Stage::Bound) must(bind_to(id, kHost));
  if (stage <= Stage::Bound) return;
  must(resolve_to(id, peer.gid));
  if (stage == Stage::Resolved) return;
  must(with_qp(Connect{id}));
  peer.learn(take_mad());
  if (stage == Stage::Connecting || stage == Stage::SidrSent) return;
  send(peer, peer.message(Kind::Rep));
  if (stage == Stage::Responded) return;
  must(Establish{id});
  if (stage == Stage::Disconnecting) must(Disconnect{id});
  if (stage >= Stage::PeerClosed) send(peer, peer.message(Kind::Dreq));
}

void Scene::reach_passive(Stage stage) {
  const bool sidr = stage == Stage::SidrRequested;
  listen(0, sidr ? MADMUX_PS_UDP : MADMUX_PS_TCP);
  send(peer, peer.message(sidr ? Kind::SidrReq : Kind::Req));
  id = take_event().id;
  if (sidr || stage == Stage::Requested) return;
  must(with_qp(Accept{id}));
  peer.learn(take_mad());
  if (stage == Stage::Served) send(peer, peer.message(Kind::Rtu));
}

void Scene::reach_session(Stage stage) {
  reach_active(Stage::Resolved);
  add_channels(2);
  if (stage >= Stage::SessionHalfAnswered) send(peers[0], peers[0].message(Kind::Rep));
  if (stage >= Stage::SessionResponded) send(peers[1], peers[1].message(Kind::Rep));
  if (stage >= Stage::SessionUp) must(Establish{id});
  take_mads();
  if (stage == Stage::SessionGrowing) add_channels(2);
  if (stage == Stage::SessionDisconnecting) must(Disconnect{id});
}

}  // namespace madmux::cm_test
