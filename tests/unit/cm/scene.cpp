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

Request request(Op op, madmux_id id, uint32_t small, uint64_t large) {
  return {.op = op, .small = small, .id = id, .large = large};
}

Request bind_to(madmux_id id, const Gid& local, uint16_t port, const Gid& remote) {
  Request bind = request(Op::Bind, id);
  bind.body.bind.local = address(local, port);
  if (!remote.is_zero()) bind.body.bind.remote = address(remote, 0);
  return bind;
}

Request resolve_to(madmux_id id, const Gid& destination) {
  Request resolve = request(Op::Resolve, id);
  resolve.body.resolve.destination = address(destination, kPort);
  resolve.body.resolve.routed_source = address(kHost, 0);
  return resolve;
}

Request with_qp(Request request, uint32_t qpn) {
  request.body.conn.qp_num = qpn;
  return request;
}

Request with_key(Request request, const Program& parcel) {
  request.body.key = parcel.key;
  return request;
}

Request with_gid(Request request, const Gid& gid) {
  std::ranges::copy(gid.bytes, request.body.gid.raw);
  return request;
}

Scene::Scene(bool restarts, HostLimits limits) : host(limits), restarts_(restarts) {
  host.set_port(true, {kHost, kSecondAddress, kGuest});
  program = &open();
}

Scene::~Scene() {
  for (const Program& leaving : programs_) host.close_context(leaving.key);
  for (const uint64_t guest : guests_) host.remove_guest(guest);
  pass(24h);
  EXPECT_TRUE(host.is_empty());
}

// A restart makes an orphan's next message come early, which a test of its own shows.
void Scene::maybe_restart() {
  if (restarts_ && !host.has_orphans()) host.restart();
}

Program& Scene::open(uint32_t uid, library::ContextRole role) {
  return programs_.emplace_back(Program{host.open_context(uid, role)});
}

uint64_t Scene::add_guest(const Gid& gid, uint32_t uid) {
  guests_.push_back(host.add_guest(uid));
  EXPECT_TRUE(host.register_gid(guests_.back(), gid));
  return guests_.back();
}

Reply Scene::call(Program& caller, Request request) {
  maybe_restart();
  request.sequence = ++caller.sequence;
  const Reply reply = host.call(caller.key, request);
  EXPECT_EQ(reply.sequence, request.sequence);
  return reply;
}

Reply Scene::must(const Request& request) {
  const Reply reply = call(request);
  EXPECT_EQ(reply.error, 0) << "operation " << static_cast<int>(request.op);
  return reply;
}

madmux_id Scene::create(uint16_t space) {
  const madmux_id made = must(request(Op::Create, 0, space)).id;
  must(request(Op::SetOption, made, MADMUX_OPT_CM_RETRIES, 2));
  return made;
}

madmux_id Scene::listen(uint32_t backlog, uint16_t space) {
  listener = create(space);
  must(bind_to(listener, kHost));
  must(request(Op::Listen, listener, backlog));
  return listener;
}

void Scene::add_channels(unsigned count) {
  for (unsigned index = 0; index < count; ++index) {
    const auto number = static_cast<uint32_t>(channels.size());
    channels.push_back(must(with_qp(request(Op::AddChannel, id, index, count), kQpn + number)).id);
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
  for (Reply reply; (reply = call(request(Op::TakeEvent))).error == 0;) {
    const madmux_event& event = reply.body.event;
    std::string word = joined(names[event.id], kEvents.at(event.type), ".");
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

std::string Scene::after(const Request& request) {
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
  const Reply reply = call(request(Op::Query, other));
  return reply.error == 0 ? kStates.at(reply.body.info.state) : "gone";
}

size_t Scene::room() {
  std::vector<madmux_id> made;
  for (Reply reply; made.size() < 20 && (reply = call(request(Op::Create, 0, MADMUX_PS_TCP))).error == 0;)
    made.push_back(reply.id);
  for (const madmux_id spare : made) must(request(Op::Destroy, spare));
  return made.size();
}

void Scene::hand_over(Program& receiver) {
  const Program& parcel = open_parcel();
  must(with_key(request(Op::Export, id), parcel));
  program = &receiver;
  EXPECT_EQ(must(with_key(request(Op::Import), parcel)).id, id);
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
  must(request(Op::SetOption, id, MADMUX_OPT_MANUAL_DREP, stage == Stage::PeerClosed));
  must(request(Op::SetOption, id, MADMUX_OPT_TIMEWAIT_EVENT,
               stage == Stage::PeerClosed || stage == Stage::Timewait));
  if (stage == Stage::Bound) must(bind_to(id, kHost));
  if (stage <= Stage::Bound) return;
  must(resolve_to(id, peer.gid));
  if (stage == Stage::Resolved) return;
  must(with_qp(request(Op::Connect, id)));
  peer.learn(take_mad());
  if (stage == Stage::Connecting || stage == Stage::SidrSent) return;
  send(peer, peer.message(Kind::Rep));
  if (stage == Stage::Responded) return;
  must(request(Op::Establish, id));
  if (stage == Stage::Disconnecting) must(request(Op::Disconnect, id));
  if (stage >= Stage::PeerClosed) send(peer, peer.message(Kind::Dreq));
}

void Scene::reach_passive(Stage stage) {
  const bool sidr = stage == Stage::SidrRequested;
  listen(0, sidr ? MADMUX_PS_UDP : MADMUX_PS_TCP);
  send(peer, peer.message(sidr ? Kind::SidrReq : Kind::Req));
  id = take_event().id;
  if (sidr || stage == Stage::Requested) return;
  must(with_qp(request(Op::Accept, id)));
  peer.learn(take_mad());
  if (stage == Stage::Served) send(peer, peer.message(Kind::Rtu));
}

void Scene::reach_session(Stage stage) {
  reach_active(Stage::Resolved);
  add_channels(2);
  if (stage >= Stage::SessionHalfAnswered) send(peers[0], peers[0].message(Kind::Rep));
  if (stage >= Stage::SessionResponded) send(peers[1], peers[1].message(Kind::Rep));
  if (stage >= Stage::SessionUp) must(request(Op::Establish, id));
  take_mads();
  if (stage == Stage::SessionGrowing) add_channels(2);
  if (stage == Stage::SessionDisconnecting) must(request(Op::Disconnect, id));
}

}  // namespace madmux::cm_test
