#include "tools/sim/stage.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <random>

#include "proto/describe.hpp"
#include "src/base/text.hpp"

namespace madmux::sim {
namespace {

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
  const auto between = [&](const Connection& connection) {
    return connection.end.gid == envelope.destination && connection.end.peer_gid == envelope.source;
  };
  if (is_request(*kind)) {
    return look_up(actor.by_peer_id, sender_id, [&](const Connection& connection) {
      return between(connection) && connection.seen.front() == mad;
    });
  }
  if (kind == Kind::Rej && is_timeout_rej(mad) && mad.get(header::remote_id) == 0)
    return look_up(actor.by_peer_id, sender_id, between);
  return look_up(actor.by_id, kind == Kind::SidrRep ? sender_id : mad.get32(header::remote_id), between);
}

}  // namespace

// A kernel remembers comm IDs and QPNs for a while, so each run starts from others.
Stage::Stage(StageSettings settings)
    : settings_(std::move(settings)), next_id_(std::random_device{}() >> 1 | 1) {
  if (!settings_.wire_socket.empty()) wire_ = std::make_unique<WireLink>(settings_.wire_socket, timeout());
}

Actor& Stage::add(const std::string& name) {
  const auto [place, added] = actors_.try_emplace(name, Actor{name});
  if (!added) throw std::invalid_argument(fmt::format("there is a '{}' already; choose another name", name));
  return place->second;
}

Actor& Stage::add_guest(const std::string& name) {
  if (settings_.guest_socket.empty()) throw std::invalid_argument("a guest needs --socket");
  Actor& guest = add(name);
  dial(guest);
  return guest;
}

Actor& Stage::add_peer(const std::string& name, const std::vector<Gid>& gids) {
  if (!wire_) throw std::invalid_argument("a peer needs --wire");
  Actor& peer = add(name);
  peer.gids = gids;
  for (const Gid& gid : gids) peers_[gid] = &peer;
  wire_->await_daemon();
  return peer;
}

void Stage::dial(Actor& guest) { guest.link.emplace(settings_.guest_socket, timeout()); }

Actor* Stage::find(const std::string& name) {
  const auto found = actors_.find(name);
  return found == actors_.end() ? nullptr : &found->second;
}

Actor* Stage::owner_of(const Gid& gid) {
  for (auto& [name, actor] : actors_) {
    if (std::count(actor.gids.begin(), actor.gids.end(), gid) > 0) return &actor;
  }
  return nullptr;
}

Connection& Stage::open(Actor& actor, const Gid& gid) {
  Connection& connection = connections_.emplace_back(Connection{&actor, End{.gid = gid, .id = next_id_++}});
  // A guest has one device for all its addresses.
  if (actor.link && !actor.gids.empty()) connection.end.guid = End::guid_for(actor.gids.front());
  return connection;
}

void Stage::request(Actor& guest, const QemuFrameBytes& frame, FrameError expected, const std::string& what) {
  if (!guest.link)
    throw std::invalid_argument(fmt::format("'{}' is a peer; only a guest can do that", guest.name));
  const auto before = Clock::now();
  const FrameError reply = guest.link->request(frame);
  reply_latencies_.push_back(Clock::now() - before);
  trace(guest, reply == FrameError::Ok ? what : fmt::format("{} [{}]", what, name_of(reply)));
  if (reply != expected) {
    throw std::runtime_error(fmt::format("the daemon replied '{}' and not '{}' to: {}; its log says why",
                                         name_of(reply), name_of(expected), what));
  }
}

void Stage::register_gid(Actor& guest, const Gid& gid, FrameError expected) {
  request(guest, QemuFrame{.op = FrameOp::Register, .guest_gid = gid}.encode(), expected,
          "REG " + gid.to_ip_string());
  if (expected == FrameError::Ok) guest.gids.push_back(gid);
}

void Stage::unregister_gid(Actor& guest, const Gid& gid, FrameError expected) {
  request(guest, QemuFrame{.op = FrameOp::Unregister, .guest_gid = gid}.encode(), expected,
          "UNREG " + gid.to_ip_string());
  if (expected == FrameError::Ok) std::erase(guest.gids, gid);
}

void Stage::send(Actor& actor, const Outgoing& outgoing) {
  const Envelope& envelope = outgoing.envelope;
  const std::string what =
      fmt::format("-> {}  {}", envelope.destination.to_ip_string(), describe(envelope.mad));
  if (!actor.link) {
    wire_->send(envelope);
    trace(actor, what);
    return;
  }
  QemuFrameBytes frame = QemuFrame::carrying(envelope.source, envelope.source, envelope.mad).encode();
  if (outgoing.frame) {
    // Keeps the captured bytes that QemuFrame does not model, such as the GID index.
    const QemuFrameBytes modelled = QemuFrame::decode(*outgoing.frame).encode();
    for (size_t i = 0; i < frame.size(); ++i) {
      if (modelled[i] != (*outgoing.frame)[i]) frame[i] = (*outgoing.frame)[i];
    }
  }
  request(actor, frame, outgoing.reply, what);
}

void Stage::send(Connection& connection, const Outgoing& outgoing, Wait resend_interval) {
  const uint32_t old_id = connection.end.id;
  connection.end.note_sent(outgoing.envelope.mad);
  if (!connection.last_sent || connection.end.id != old_id)
    connection.actor->by_id.emplace(connection.end.id, &connection);
  if (connection.resend_interval != Wait::zero())
    std::erase_if(resends_, [&](const auto& entry) { return entry.second == &connection; });
  connection.last_sent = outgoing;
  connection.resend_interval = resend_interval;
  if (resend_interval != Wait::zero()) resends_.emplace(Clock::now() + resend_interval, &connection);
  send(*connection.actor, outgoing);
  run_until(Clock::now(), [] { return false; });  // so that a long burst does not fill the daemon's queues
}

void Stage::arrive(Actor& actor, const Envelope& envelope) {
  trace(actor, fmt::format("<- {}  {}", envelope.source.to_ip_string(), describe(envelope.mad)));
  Connection* connection = connection_for(actor, envelope);
  if (!connection) return actor.inbox.push_back(envelope);
  const bool repeat = std::count(connection->seen.begin(), connection->seen.end(), envelope.mad) > 0;
  if (!repeat && kind_of(envelope.mad) != Kind::Mra) connection->resend_interval = {};
  connection->inbox.push_back(envelope);
}

void Stage::collect(Actor& actor) {
  while (const auto envelope = actor.link ? actor.link->receive({}) : std::nullopt) arrive(actor, *envelope);
}

void Stage::resend_due() {
  const auto now = Clock::now();
  while (!resends_.empty() && resends_.begin()->first <= now) {
    Connection& connection = *resends_.extract(resends_.begin()).mapped();
    const auto& link = connection.actor->link;
    if (connection.resend_interval == Wait::zero() || (link && link->fd() < 0)) continue;
    resends_.emplace(now + connection.resend_interval, &connection);
    send(*connection.actor, *connection.last_sent);
  }
}

bool Stage::run_until(Clock::time_point deadline, const std::function<bool()>& done) {
  for (;;) {
    resend_due();
    for (auto& [name, actor] : actors_) collect(actor);
    while (const auto envelope = wire_ ? wire_->receive({}) : std::nullopt) {
      if (const auto peer = peers_.find(envelope->destination); peer != peers_.end()) {
        arrive(*peer->second, *envelope);
      } else {
        trace({"wire"}, fmt::format("nobody has {}  {}", envelope->destination.to_ip_string(),
                                    describe(envelope->mad)));
      }
    }
    if (done()) return true;
    if (Clock::now() >= deadline) return false;
    sleep_until(resends_.empty() ? deadline : std::min(deadline, resends_.begin()->first));
  }
}

void Stage::sleep_until(Clock::time_point deadline) {
  constexpr int64_t kLongestSleepMs = 20;  // `done` may depend on more than the sockets
  std::vector<pollfd> fds;
  if (wire_) fds.push_back({wire_->fd(), POLLIN, 0});
  for (const auto& [name, actor] : actors_) {
    if (actor.link) fds.push_back({actor.link->fd(), POLLIN, 0});
  }
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  ::poll(fds.data(), fds.size(), static_cast<int>(std::clamp<int64_t>(left, 0, kLongestSleepMs)));
}

void Stage::print(const std::string& text) const {
  fmt::print("{:8.3f}  {}\n", std::chrono::duration<double>(Clock::now() - started_).count(),
             printable(text));
  std::fflush(stdout);
}

void Stage::trace(const Actor& actor, const std::string& text) const {
  if (!settings_.quiet) print(fmt::format("{:<6} {}", actor.name, text));
}

}  // namespace madmux::sim
