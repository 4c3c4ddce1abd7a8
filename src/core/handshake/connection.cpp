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
  index(added, true);
  return added;
}

void ConnectionTable::index(const Connection& connection, bool present) {
  const Endpoint& end = *connection.end;
  const auto apply = [&](auto& index, const auto& key) {
    if (present) index.emplace(key, end.id);
    if (!present) index.erase({key, end.id});
  };
  if (connection.deadline != Instant::max()) apply(timers_, connection.deadline);
  if (!is_live(connection.state)) return;
  apply(by_comm_id_, connection.comm_id);
  if (end.passive) apply(by_requester_, std::pair(end.is_sidr(), connection.peer_comm_id));
  if (const QpName own = connection.own_qp(); own.ca_guid != 0) apply(by_own_qp_, own);
  if (const QpName peer = connection.peer_qp(); peer.ca_guid != 0) apply(by_peer_qp_, peer);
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
    return !is_live(state) || comm_ids.insert(connection.comm_id).second ? kSound : "its comm ID is taken";
  });
}

void ConnectionTable::link() {
  for (const auto& [id, connection] : all()) index(connection, true);
}

}  // namespace madmux::cm
