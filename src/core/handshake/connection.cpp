#include "src/core/handshake/connection.hpp"

#include <unordered_set>

namespace madmux::cm {

QpName Connection::sender_of(const Mad& mad) const {
  const auto kind = kind_of(mad);
  if (kind == Kind::Req) return {mad.get(req::ca_guid), mad.get32(req::qpn)};
  if (kind == Kind::SidrRep) return {0, mad.get32(sidr_rep::qpn)};
  if (kind != Kind::Rep) return {};
  const bool xrc = request.get(req::transport) == req::kExtendedTransport;
  return {mad.get(rep::ca_guid), mad.get32(xrc ? rep::xrc_qpn : rep::qpn)};
}

const Connection& ConnectionTable::add(const Connection& connection) {
  const Connection& added = connections_.put(connection.end->id, connection);
  reindex(added, {});
  return added;
}

ConnectionTable::Keys ConnectionTable::keys_of(const Connection& connection) {
  Keys keys;
  if (connection.deadline != Instant::max()) keys.deadline = connection.deadline;
  if (!is_live(connection.state)) return keys;
  keys.comm_id = connection.comm_id;
  if (connection.end->passive) keys.requester = {connection.end->is_sidr(), connection.peer_comm_id};
  if (const QpName own = connection.own_qp(); own.ca_guid != 0) keys.own_qp = own;
  if (const QpName peer = connection.peer_qp(); peer.ca_guid != 0) keys.peer_qp = peer;
  return keys;
}

void ConnectionTable::reindex(const Connection& connection, const Keys& before) {
  const Keys after = keys_of(connection);
  const auto move = [&](auto& index, auto key) {
    if (before.*key == after.*key) return;
    if (const auto& old_key = before.*key) index.erase({*old_key, connection.end->id});
    if (const auto& new_key = after.*key) index.emplace(*new_key, connection.end->id);
  };
  move(timers_, &Keys::deadline);
  move(by_comm_id_, &Keys::comm_id);
  move(by_requester_, &Keys::requester);
  move(by_own_qp_, &Keys::own_qp);
  move(by_peer_qp_, &Keys::peer_qp);
}

void ConnectionTable::check(Flaws& flaws, const Ids& ids) {
  std::unordered_set<uint32_t> comm_ids;
  connections_.check(flaws, [&](Id id, Connection& connection) -> BrokenRule {
    const Endpoint* end = connection.end = ids.find(id);
    const State state = connection.state;
    const bool is_passive = state == State::Requested || state == State::Accepted;
    if (!end || end->kind != IdKind::Connection) return "its ID is missing, or of another kind";
    if (state < State::Resolved || state > State::Closed || end->state < State::Resolved ||
        (state != State::Closed && end->state != State::Resolved) ||
        (end->passive ? state <= State::Responded : is_passive) ||
        (state == State::Resolved && !end->is_channel())) {
      return "its state does not fit its ID";
    }
    if (connection.deadline < Instant{} || (state == State::Closed && connection.deadline != Instant::max()))
      return "its deadline is out of range";
    constexpr Duration kMostSaved = 16 * (cm_timeout(31) + cm_timeout(31));
    if (connection.saved_time < Duration{} || connection.saved_time > kMostSaved)
      return "the time that its repeats have saved is out of range";
    return !is_live(state) || comm_ids.insert(connection.comm_id).second ? kSound : "its comm ID is taken";
  });
}

void ConnectionTable::link() {
  for (const auto& [id, connection] : all()) reindex(connection, {});
}

}  // namespace madmux::cm
