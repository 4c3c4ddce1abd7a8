#include "tools/sim/stage.hpp"

#include <fmt/format.h>

#include "proto/describe.hpp"
#include "src/base/text.hpp"
#include "tools/sim/capture.hpp"

namespace madmux::sim {
namespace {

constexpr size_t kConnectionsMax = 1 << 21, kUnreadMax = 1 << 20;
constexpr uint64_t kSendsPerTurn = 16;

using Index = std::unordered_multimap<uint32_t, Connection*>;

// A script may use one ID twice; the latest connection with it wins.
template <typename Matches>
Connection* look_up(const Index& index, uint32_t id, Matches matches) {
  const auto [first, last] = index.equal_range(id);
  const auto found = std::find_if(first, last, [&](const auto& entry) { return matches(*entry.second); });
  return found == last ? nullptr : found->second;
}

Connection* connection_for(const Actor& actor, const Envelope& envelope) {
  const Mad& mad = envelope.mad;
  const auto kind = kind_of(mad);
  if (!kind) return nullptr;
  const uint32_t sender_id = mad.get32(header::local_id);
  // The daemon answers a DREQ for a connection that has ended, and then no longer knows the guest's peer.
  const bool from_daemon = actor.link && kind == Kind::Drep && envelope.source == envelope.destination;
  const auto between = [&](const Connection& connection) {
    return connection.end.gid == envelope.destination &&
           (connection.end.peer_gid == envelope.source || (from_daemon && connection.end.has_peer_id));
  };
  if (is_request(*kind)) {
    return look_up(actor.by_peer_id, sender_id, [&](const Connection& connection) {
      return between(connection) && is_repeat(connection.seen.front(), mad);
    });
  }
  if (kind == Kind::Rej && is_timeout_rej(mad) && mad.get(header::remote_id) == 0)
    return look_up(actor.by_peer_id, sender_id, between);
  return look_up(actor.by_id, kind == Kind::SidrRep ? sender_id : mad.get32(header::remote_id), between);
}

bool answers(std::optional<Kind> answer, std::optional<Kind> asked) {
  if (asked == Kind::Req) return answer == Kind::Rep || answer == Kind::Rej || answer == Kind::Mra;
  if (asked == Kind::Rep) return answer == Kind::Rtu || answer == Kind::Rej || answer == Kind::Mra;
  return (asked == Kind::Dreq && answer == Kind::Drep) || (asked == Kind::Lap && answer == Kind::Apr) ||
         (asked == Kind::SidrReq && answer == Kind::SidrRep);
}

QemuFrameBytes frame_for(const Outgoing& outgoing) {
  const Envelope& envelope = outgoing.envelope;
  QemuFrameBytes frame = QemuFrame::carrying(envelope.source, envelope.source, envelope.mad).encode();
  if (!outgoing.frame) return frame;
  // Keeps the captured bytes that QemuFrame does not model, such as the GID index.
  const QemuFrameBytes modelled = QemuFrame::decode(*outgoing.frame).encode();
  for (size_t i = 0; i < frame.size(); ++i) {
    if (modelled[i] != (*outgoing.frame)[i]) frame[i] = (*outgoing.frame)[i];
  }
  return frame;
}

}  // namespace

bool Connection::has_seen(const Mad& mad) const {
  return std::ranges::any_of(seen, [&](const Mad& old) { return is_repeat(old, mad); });
}

const Outgoing* Connection::last_sent(Kind kind) const {
  const auto found =
      std::ranges::find(sent, kind, [](const Outgoing& one) { return kind_of(one.envelope.mad); });
  return found == sent.end() ? nullptr : &*found;
}

void claim_early_mail(Connection& connection) {
  Inbox& strays = connection.actor->inbox;
  Inbox early;
  for (auto next = strays.begin(); next != strays.end();) {
    const auto stray = next++;
    if (connection_for(*connection.actor, stray->envelope) == &connection)
      early.splice(early.end(), strays, stray);
  }
  connection.inbox.merge(early, [](const TimedMessage& a, const TimedMessage& b) { return a.time < b.time; });
}

Stage::Stage(Harness& harness, Print print, std::optional<uint16_t> own_port)
    : harness_(harness), print_(std::move(print)), own_port_(own_port), timeout_(harness.settings.timeout) {
  if (!harness_.fabric) return;
  auto& takers = harness_.fabric->takers;
  taker_ =
      takers.emplace(takers.end(), [this](const Envelope& envelope) { return take_from_fabric(envelope); });
}

Stage::~Stage() {
  if (harness_.fabric) harness_.fabric->takers.erase(taker_);
}

Scheduler::Job Stage::guarded(Scheduler::Job job) {
  return [this, alive = std::weak_ptr(alive_), job = std::move(job)] {
    if (alive.expired() || failure_) return;
    try {
      job();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  };
}

void Stage::later(Wait wait, Scheduler::Job job) {
  harness_.scheduler.at(Clock::now() + wait, guarded(std::move(job)));
}

Actor& Stage::add_guest(const std::string& name) {
  Actor& guest = actors_.emplace(name, Actor{name}).first->second;
  dial(guest);
  return guest;
}

Actor& Stage::add_peer(const std::string& name, const std::vector<Gid>& gids) {
  Actor& peer = actors_.emplace(name, Actor{name, gids}).first->second;
  for (const Gid& gid : gids) peers_[gid] = &peer;
  harness_.fabric->prepare(gids);
  return peer;
}

void Stage::dial(Actor& guest) {
  guest.link.emplace(harness_.settings.guest_socket, timeout());
  watch(guest.link->fd(), [this, &guest] { collect(guest); });
}

Actor* Stage::owner_of(const Gid& gid) const {
  for (const auto* owners : {&guests_, &peers_}) {
    if (const auto found = owners->find(gid); found != owners->end()) return found->second;
  }
  return nullptr;
}

Connection& Stage::open(Actor& actor, const Gid& gid) {
  if (connections_.size() == kConnectionsMax)
    throw std::invalid_argument(fmt::format("a script may make {} connections at most", kConnectionsMax));
  Connection& connection =
      connections_.emplace_back(Connection{&actor, End{.gid = gid, .id = harness_.new_comm_id()}});
  // A guest has one device for all its addresses.
  if (actor.link && !actor.gids.empty()) connection.end.guid = End::guid_for(actor.gids.front());
  connection.last_message = actor.last_message;
  return connection;
}

void Stage::set_faults(Actor& actor, const FaultPlan& plan) {
  has_faults_ = true;
  const auto set = [&](std::unique_ptr<Faults>& faults, std::string_view arrow) {
    const auto note = [this, &actor, arrow](std::string_view fate, const Mad& mad) {
      trace(actor.name, fmt::format("{} {}  {}", arrow, fate, describe(mad)));
    };
    const auto run_later = [this](Wait wait, Scheduler::Job job) { later(wait, std::move(job)); };
    if (!faults) {
      faults = std::make_unique<Faults>(harness_.settings.seed, fmt::format("{} {}", actor.name, arrow),
                                        Faults::Surroundings{run_later, note});
    }
    faults->follow(plan);
  };
  if (plan.on_send) set(actor.send_faults, "~>");
  if (plan.on_receive) set(actor.receive_faults, "<~");
}

FrameError Stage::exchange_frame(Actor& guest, const QemuFrameBytes& frame) {
  const auto before = Clock::now();
  const FrameError reply = guest.link->request(frame);
  reply_latencies_.push_back(Clock::now() - before);
  // A MAD that came ahead of the reply has left the socket.
  if (guest.link->has_mail()) later({}, [this, &guest] { collect(guest); });
  return reply;
}

void Stage::check_reply(Actor& guest, FrameError reply, FrameError expected, const std::string& what) {
  trace(guest.name, reply == FrameError::Ok ? what : fmt::format("{} [{}]", what, name_of(reply)));
  if (reply != expected) {
    throw std::runtime_error(fmt::format("the daemon replied '{}' and not '{}' to: {}; its log says why",
                                         name_of(reply), name_of(expected), what));
  }
}

void Stage::request(Actor& guest, const QemuFrameBytes& frame, FrameError expected, const std::string& what) {
  check_reply(guest, exchange_frame(guest, frame), expected, what);
}

void Stage::register_gid(Actor& guest, const Gid& gid, FrameError expected) {
  request(guest, QemuFrame{.op = FrameOp::Register, .guest_gid = gid}.encode(), expected,
          "REG " + gid.to_ip_string());
  if (expected != FrameError::Ok) return;
  guest.gids.push_back(gid);
  guests_[gid] = &guest;
}

void Stage::unregister_gid(Actor& guest, const Gid& gid, FrameError expected) {
  request(guest, QemuFrame{.op = FrameOp::Unregister, .guest_gid = gid}.encode(), expected,
          "UNREG " + gid.to_ip_string());
  if (expected != FrameError::Ok) return;
  std::erase(guest.gids, gid);
  if (owner_of(gid) == &guest) guests_.erase(gid);
}

// A message from one of the script's actors to another is written once.
void Stage::record(const Envelope& envelope, bool sent) {
  if (!harness_.is_recording()) return;
  const std::tuple key(envelope.source, envelope.mad.get(header::attribute), envelope.mad.get(header::tid));
  if (sent && owner_of(envelope.destination)) recorded_.insert(key);
  if (sent || !recorded_.extract(key)) harness_.record(envelope);
}

void Stage::transmit(Actor& actor, const Outgoing& outgoing) {
  const Envelope& envelope = outgoing.envelope;
  FrameError reply = outgoing.reply;
  if (actor.link) {
    reply = exchange_frame(actor, frame_for(outgoing));
  } else {
    harness_.fabric->send(envelope);
  }
  record(envelope, true);
  if (harness_.settings.quiet && reply == outgoing.reply) return;
  check_reply(actor, reply, outgoing.reply,
              fmt::format("-> {}  {}", envelope.destination.to_ip_string(), describe(envelope.mad)));
}

void Stage::send(Actor& actor, const Outgoing& outgoing) {
  if (!actor.send_faults) return transmit(actor, outgoing);
  actor.send_faults->pass(outgoing.envelope.mad, [this, &actor, outgoing] { transmit(actor, outgoing); });
}

void Stage::send(Connection& connection, const Outgoing& outgoing, Wait resend_interval) {
  Actor& actor = *connection.actor;
  const Mad& mad = outgoing.envelope.mad;
  const uint32_t old_id = connection.end.id;
  connection.end.note_sent(mad);
  if (connection.sent.empty() || connection.end.id != old_id)
    actor.by_id.emplace(connection.end.id, &connection);
  if (mad.get(header::local_id) != connection.end.id) actor.other_ids.insert(mad.get32(header::local_id));
  std::erase_if(connection.sent,
                [&](const Outgoing& old) { return kind_of(old.envelope.mad) == kind_of(mad); });
  connection.sent.push_back(outgoing);
  actor.last_message = connection.last_message = Clock::now();
  connection.resending = ++sends_;
  if (resend_interval != Wait::zero()) resend_later(connection, resend_interval);
  send(actor, outgoing);
  if (sends_ % kSendsPerTurn == 0) pause({});  // so that a long burst does not fill the daemon's queues
}

void Stage::resend_later(Connection& connection, Wait interval) {
  later(interval, [this, &connection, interval, which = connection.resending] {
    const auto& link = connection.actor->link;
    if (connection.resending != which || (link && link->fd() < 0)) return;
    resend_later(connection, interval);
    send(*connection.actor, connection.sent.back());
  });
}

bool Stage::is_meant_for(const Actor& peer, const Envelope& envelope) const {
  const Mad& mad = envelope.mad;
  const auto kind = kind_of(mad);
  if (kind && is_request(*kind)) return mad.get16(req::service_id) == own_port_;
  const auto is_own = [&](uint32_t id) {
    return id != 0 && (peer.by_id.contains(id) || peer.other_ids.contains(id));
  };
  return connection_for(peer, envelope) || is_own(mad.get32(header::remote_id)) ||
         is_own(mad.get32(header::tid));
}

bool Stage::take_from_fabric(const Envelope& envelope) {
  const auto peer = peers_.find(envelope.destination);
  if (own_port_ && (peer == peers_.end() || !is_meant_for(*peer->second, envelope))) return false;
  if (peer == peers_.end()) {
    trace("wire",
          fmt::format("nobody has {}  {}", envelope.destination.to_ip_string(), describe(envelope.mad)));
  } else {
    guarded([&] { receive(*peer->second, envelope); })();
  }
  return true;
}

void Stage::collect(Actor& guest) {
  while (const auto envelope = guest.link->receive({})) receive(guest, *envelope);
}

void Stage::receive(Actor& actor, const Envelope& envelope) {
  record(envelope, false);
  if (!actor.receive_faults) return arrive(actor, envelope);
  actor.receive_faults->pass(envelope.mad, [this, &actor, envelope] { arrive(actor, envelope); });
}

void Stage::arrive(Actor& actor, const Envelope& envelope) {
  if (!harness_.settings.quiet)
    trace(actor.name, fmt::format("<- {}  {}", envelope.source.to_ip_string(), describe(envelope.mad)));
  Connection* connection = connection_for(actor, envelope);
  Inbox& inbox = connection ? connection->inbox : actor.inbox;
  if (inbox.size() == kUnreadMax)
    throw std::runtime_error(
        fmt::format("{} has {} messages that nothing has expected", actor.name, kUnreadMax));
  inbox.push_back({envelope, Clock::now()});
  if (!connection || connection->sent.empty()) return;

  const auto kind = kind_of(envelope.mad);
  const bool repeat = connection->has_seen(envelope.mad);
  if (kind != Kind::Mra && (!repeat || answers(kind, kind_of(connection->sent.back().envelope.mad))))
    connection->resending = 0;
  if (!repeat || !actor.answers_repeats) return;
  const auto answer =
      std::find_if(connection->sent.rbegin(), connection->sent.rend(),
                   [&](const Outgoing& sent) { return answers(kind_of(sent.envelope.mad), kind); });
  if (answer != connection->sent.rend()) later({}, [this, &actor, again = *answer] { send(actor, again); });
}

bool Stage::run_until(Clock::time_point deadline, const std::function<bool()>& done) {
  const bool in_time = harness_.scheduler.wait(deadline, [&] { return failure_ || done(); });
  if (failure_) std::rethrow_exception(failure_);
  return in_time;
}

void Stage::pause(Wait wait) {
  run_until(Clock::now() + wait, [] { return false; });
}

void Stage::finish() {
  for (const auto& entry : actors_) {
    const Faults* faults = entry.second.send_faults.get();
    if (faults) run_until(deadline({}), [faults] { return !faults->holds_any(); });
  }
  if (failure_) std::rethrow_exception(failure_);
}

void Stage::print(const std::string& text) const {
  print_(fmt::format("{:8.3f}  {}", seconds_in(Clock::now() - started_), printable(text)));
}

void Stage::trace(std::string_view name, const std::string& text) const {
  if (!harness_.settings.quiet) print(fmt::format("{:<6} {}", name, text));
}

}  // namespace madmux::sim
