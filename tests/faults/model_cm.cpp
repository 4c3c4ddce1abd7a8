#include "tests/faults/model_cm.hpp"

#include "tests/faults/host.hpp"

namespace madmux::faults {
namespace {
constexpr unsigned kMraTimeout = 22, kSidrTimeout = 20, kSidrSends = 16;
constexpr size_t kConnectionsMax = 12;
}  // namespace

ModelCm::ModelCm(World& world, Host* its_host, std::vector<Gid> its_gids, uint32_t first_id, bool reuses_ids)
    : Actor(world, its_host, std::move(its_gids)),
      first_id_(first_id),
      reuses_ids_(reuses_ids),
      next_id_(first_id) {}

unsigned ModelCm::daemon_run() const { return host ? host->run() : 0; }

void ModelCm::act() {
  Random& random = world_.random;
  if (random.below(kConnectionsMax) >= connections_.size()) {
    const Gid from = random.pick(gids), to = random.pick(world_.addresses());
    const bool sidr = random.percent(20) && from.is_ipv4() == to.is_ipv4();
    if (!host || host->register_for(*this, from)) connect(sidr ? Kind::SidrReq : Kind::Req, from, to);
  } else if (host && random.percent(2)) {
    const Gid gid = random.pick(gids);
    if (!host->unregister_for(*this, gid)) return;
    std::erase_if(connections_, [&](const auto& entry) { return entry.second.gid == gid; });
  } else if (Connection& connection = random.pick(connections_).second;
             connection.state == State::Established && random.percent(10)) {
    Mad mad = message(connection, Kind::Lap);
    mad.set(lap::local_gid, connection.gid);
    say(connection, mad);
  } else {
    close(connection.id);
  }
}

ModelCm::Connection& ModelCm::open(State state, const Gid& gid, const Gid& peer_gid, const Mad& request) {
  if (reuses_ids_) next_id_ = first_id_;
  while (connections_.contains(next_id_)) ++next_id_;
  const uint32_t id = next_id_++;
  return connections_[id] = {.serial = world_.new_serial(),
                             .state = state,
                             .passive = state == State::ReqReceived,
                             .gid = gid,
                             .peer_gid = peer_gid,
                             .id = id,
                             .qpn = id,
                             .request = request,
                             .daemon_run = daemon_run()};
}

uint32_t ModelCm::connect(Kind kind, const Gid& from, const Gid& to) {
  Connection& connection = open(kind == Kind::Req ? State::ReqSent : State::SidrSent, from, to, {});
  connection.request = make_request(kind, connection.id, from, to);
  say_until_answered(connection, connection.state, connection.request);
  return connection.id;
}

void ModelCm::close(uint32_t id) {
  Connection& connection = connections_.at(id);
  Mad mad = message(connection, Kind::Rej);
  switch (connection.state) {
    case State::DreqSent: return;
    case State::SidrSent: return forget(connection);
    case State::Established:
      return say_until_answered(connection, State::DreqSent, message(connection, Kind::Dreq));
    case State::ReqSent: mad = make_timeout_rej(id, id, guid); break;
    case State::ReqReceived:
      if (world_.random.percent(50)) mad.set(header::local_id, 0);
      break;
    case State::RepReceived: mad.set(rej::answered, static_cast<uint8_t>(Answered::Rep)); break;
    case State::RepSent: mad.set(rej::answered, static_cast<uint8_t>(Answered::Other)); break;
  }
  if (!say(connection, mad)) unheard_.insert(id);
  forget(connection);
}

void ModelCm::close_all() {
  for (auto next = connections_.begin(); next != connections_.end();) close(next++->first);
}

void ModelCm::ended_by_operator(uint32_t id) {
  if (connections_.contains(id)) connections_.at(id).ended_by_operator = true;
}

void ModelCm::forget(Connection& connection, const Mad* cause) {
  const uint32_t id = connection.id;
  ended(connection, cause);
  connections_.erase(id);
}

Mad ModelCm::message(const Connection& connection, Kind kind) const {
  Mad mad = make_message(kind, connection.request.get(header::tid), connection.id, connection.peer_id);
  if (kind == Kind::Rej) mad.set(rej::reason, static_cast<uint16_t>(RejectReason::ConsumerDefined));
  if (kind == Kind::Dreq) mad.set(dreq::remote_qpn, connection.peer_qpn);
  if (kind == Kind::Rep) mad.set(rep::qpn, connection.id);
  if (kind == Kind::Rep) mad.set(rep::ca_guid, guid);
  if (kind == Kind::Mra) mad.set(mra::service_timeout, kMraTimeout);
  if (kind == Kind::Mra) mad.set(mra::answered, connection.passive ? 0 : 1);
  return mad;
}

bool ModelCm::say(const Connection& connection, const Mad& mad) {
  // A withdrawal names no peer. If the daemon has missed this REQ, it ends what was given up under that ID
  // before.
  const bool withdraws_any =
      reuses_ids_ && !connection.is_heard && connection.state == State::ReqSent && kind_of(mad) == Kind::Rej;
  return send({{connection.gid, connection.peer_gid, {}, mad},
               {this, connection.peer, withdraws_any ? Gid{} : connection.peer_gid, connection.serial,
                connection.peer_serial}});
}

void ModelCm::answer(const Letter& letter, const Mad& mad) {
  const Envelope& asked = letter.envelope;
  send({{asked.destination, asked.source, {}, mad},
        {this, letter.truth.from, asked.source, 0, letter.truth.from_connection}});
}

void ModelCm::say_until_answered(Connection& connection, State state, const Mad& mad) {
  const Mad& request = connection.request;
  connection.state = state;
  connection.repeated = mad;
  connection.got_mra = false;
  connection.tries_left = state == State::SidrSent ? int{kSidrSends} : request.get8(req::max_cm_retries) + 1;
  connection.each_try = connection.passive ? cm_timeout(request.get8(req::local_cm_timeout))
                                           : cm_timeout(request.get8(req::remote_cm_timeout)) +
                                                 cm_timeout(request.get8(req::ack_timeout));
  if (state == State::SidrSent) connection.each_try = cm_timeout(kSidrTimeout);
  on_timer(connection);
}

void ModelCm::set_timer(Connection& connection, Duration delay) {
  connection.timer = world_.new_serial();
  world_.after(delay, [this, id = connection.id, timer = connection.timer] {
    const auto found = connections_.find(id);
    if (alive && found != connections_.end() && found->second.timer == timer) on_timer(found->second);
  });
}

void ModelCm::on_timer(Connection& connection) {
  if (connection.state == State::ReqReceived || connection.state == State::RepReceived)
    return decide(connection);
  if (connection.tries_left-- == 0) {
    ++world_.tally["guests: gave up"];
    // A listener goes without a word if its daemon saw an RTU that it did not, or missed one of its REPs.
    if (connection.state == State::RepSent) unheard_.insert(connection.id);
    return forget(connection);
  }
  // A REP that is read late may pass for the answer to a copy of its REQ.
  const bool must_be_heard = connection.state == State::DreqSent || connection.state == State::RepSent;
  const bool is_heard = say(connection, connection.repeated);
  if (!is_heard && must_be_heard) unheard_.insert(connection.id);
  connection.is_heard = connection.is_heard || is_heard;
  set_timer(connection, connection.each_try);
}

void ModelCm::decide(Connection& connection) {
  if (!obliging_ && world_.random.percent(10)) return close(connection.id);
  if (connection.passive)
    return say_until_answered(connection, State::RepSent, message(connection, Kind::Rep));
  establish(connection);
  // Data takes a way of its own, past every daemon.
  if (say(connection, message(connection, Kind::Rtu)) && connection.peer && world_.random.percent(50)) {
    world_.after(world_.random.up_to(2s),
                 [peer = connection.peer, qpn = connection.peer_qpn, serial = connection.peer_serial] {
                   peer->data_arrived(qpn, serial);
                 });
  }
}

// As after rdma_notify(). Once the last REP has left, no daemon could tell this from giving up.
void ModelCm::data_arrived(uint32_t qpn, uint64_t serial) {
  const auto found = connections_.find(qpn);
  if (!alive || found == connections_.end()) return;
  Connection& connection = found->second;
  if (connection.serial != serial || connection.state != State::RepSent || connection.tries_left == 0) return;
  ++world_.tally["guests: established by data"];
  establish(connection);
}

void ModelCm::establish(Connection& connection) {
  connection.state = State::Established;
  connection.timer = 0;
  ++world_.tally["guests: established"];
}

ModelCm::Connection* ModelCm::match(Kind kind, const Mad& mad) {
  const uint32_t sender = mad.get32(header::local_id);
  if (kind == Kind::Req || (kind == Kind::Rej && is_timeout_rej(mad))) {
    const uint64_t sender_guid = mad.get(kind == Kind::Req ? req::ca_guid : rej::timeout_ca_guid);
    for (auto& [id, connection] : connections_) {
      const bool knows_peer = connection.state != State::ReqSent && connection.state != State::SidrSent;
      if (knows_peer && connection.peer_guid == sender_guid && connection.peer_id == sender)
        return &connection;
    }
    return nullptr;
  }
  const auto found = connections_.find(kind == Kind::SidrRep ? sender : mad.get32(header::remote_id));
  if (found == connections_.end()) return nullptr;
  Connection& connection = found->second;
  if (connection.state == State::SidrSent) return kind == Kind::SidrRep ? &connection : nullptr;
  if (connection.state == State::ReqSent) {
    return kind == Kind::Rep || kind == Kind::Mra || kind == Kind::Rej ? &connection : nullptr;
  }
  return kind != Kind::SidrRep && connection.peer_id == sender ? &connection : nullptr;
}

// Linux goes by the IDs alone. So a guest's daemon must let through only what is meant for them.
bool ModelCm::is_meant_for(const Connection& connection, const Letter& letter) const {
  const Truth& truth = letter.truth;
  const bool by_peer_id = kind_of(letter.envelope.mad) == Kind::Req ||
                          (kind_of(letter.envelope.mad) == Kind::Rej && is_timeout_rej(letter.envelope.mad));
  const bool from_peer =
      letter.envelope.source == connection.peer_gid && letter.envelope.destination == connection.gid;
  const bool names_another = truth.from && truth.from->has_fresh_ids() && truth.to == this &&
                             truth.to_connection != 0 && truth.to_connection != connection.serial;
  // A daemon that answers a DREQ for a connection that it does not know has no peer's address to give.
  if (!truth.from && kind_of(letter.envelope.mad) == Kind::Drep && letter.envelope.source == connection.gid)
    return true;
  if (!host || reuses_ids_ || (by_peer_id && connection.daemon_run != letter.daemon_run)) return from_peer;
  require(from_peer, "ownership: a third party reached connection {:#x} of {}", connection.id, name);
  require(!names_another, "ownership: connection {:#x} of {} got another one's MAD", connection.id, name);
  return true;
}

void ModelCm::read(const Letter& letter) {
  const Mad& mad = letter.envelope.mad;
  const auto kind = kind_of(mad);
  if (!kind) return;
  if (*kind == Kind::SidrReq) {
    world_.after(thinking_time() / 10, [this, letter] {
      const Mad& asked = letter.envelope.mad;
      if (alive)
        answer(letter, make_message(Kind::SidrRep, asked.get(header::tid), asked.get32(header::local_id)));
    });
    return;
  }
  Connection* connection = match(*kind, mad);
  if (connection && !is_meant_for(*connection, letter)) return;
  if (connection) return read_reply(*connection, letter);
  if (*kind == Kind::Req) read_request(letter);
  if (*kind == Kind::Dreq) answer(letter, make_drep_for(mad));
}

void ModelCm::read_request(const Letter& letter) {
  const Mad& mad = letter.envelope.mad;
  const uint32_t peer_id = mad.get32(header::local_id);
  for (auto& [id, old] : connections_) {
    if (old.peer_guid != mad.get(req::ca_guid) || old.peer_qpn != mad.get(req::qpn)) continue;
    ++world_.tally["guests: stale connections"];
    answer(letter, make_rej(mad.get(header::tid), 0, peer_id, Answered::Req, RejectReason::StaleConnection));
    if (old.state == State::Established) close(id);
    return;
  }
  Connection& connection = open(State::ReqReceived, letter.envelope.destination, letter.envelope.source, mad);
  connection.peer_id = peer_id;
  connection.peer_qpn = mad.get32(req::qpn);
  connection.peer_guid = mad.get(req::ca_guid);
  connection.peer = letter.truth.from;
  connection.peer_serial = letter.truth.from_connection;
  connection.daemon_run = letter.daemon_run;
  await_decision(connection, mad);
}

void ModelCm::read_reply(Connection& connection, const Letter& letter) {
  const Mad& mad = letter.envelope.mad;
  const State state = connection.state;
  switch (kind_of(mad).value()) {
    case Kind::Req:
      if (state == State::ReqReceived) say(connection, message(connection, Kind::Mra));
      return;
    case Kind::Rep:
      if (state == State::RepReceived) say(connection, message(connection, Kind::Mra));
      if (state == State::Established && !connection.passive) say(connection, message(connection, Kind::Rtu));
      if (state != State::ReqSent) return;
      connection.state = State::RepReceived;
      connection.peer_id = mad.get32(header::local_id);
      connection.peer_qpn = mad.get32(rep::qpn);
      connection.peer_guid = mad.get(rep::ca_guid);
      connection.peer = letter.truth.from;
      connection.peer_serial = letter.truth.from_connection;
      return await_decision(connection, mad);
    case Kind::Mra:
      if ((state != State::ReqSent && state != State::RepSent) || std::exchange(connection.got_mra, true))
        return;
      connection.each_try =
          cm_timeout(mad.get8(mra::service_timeout)) + cm_timeout(connection.request.get8(req::ack_timeout));
      return set_timer(connection, connection.each_try);
    case Kind::Rtu:
      if (state == State::RepSent) establish(connection);
      return;
    case Kind::Dreq:
      if (mad.get(dreq::remote_qpn) != (connection.qpn & 0xffffff) || state == State::ReqReceived) return;
      say(connection, make_drep_for(mad));
      return forget(connection, &mad);
    case Kind::Drep:
      if (state == State::DreqSent) forget(connection, &mad);
      return;
    case Kind::Lap:
      if (state == State::Established) say(connection, message(connection, Kind::Apr));
      return;
    case Kind::Rej:
    case Kind::SidrRep: return forget(connection, &mad);
    default: return;
  }
}

}  // namespace madmux::faults
