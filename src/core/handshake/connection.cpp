#include "src/core/handshake/connection.hpp"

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

bool ConnectionTable::link(const Ids& ids) {
  const auto linked = [&](Id id, Connection& connection) {
    const Endpoint* end = connection.end = ids.find(id);
    const State state = connection.state;
    const bool is_passive = state == State::Requested || state == State::Accepted;
    if (!end || end->kind != IdKind::Connection || state < State::Resolved || state > State::Closed ||
        end->state != (state == State::Closed ? end->state : State::Resolved) ||
        end->state < State::Resolved || (end->passive ? state <= State::Responded : is_passive) ||
        (state == State::Resolved && !end->is_channel()) || connection.deadline < Instant{} ||
        (state == State::Closed && connection.deadline != Instant::max()) ||
        (is_live(state) && by_comm_id(connection.comm_id))) {
      return false;
    }
    index(connection, true);
    return true;
  };
  return connections_.link_all(linked);
}

}  // namespace madmux::cm
