#include "src/core/handshake/mad_handshake.hpp"

#include "src/core/handshake/messages.hpp"
#include "src/core/handshake/qp_attr.hpp"

namespace madmux::cm {

void MadHandshake::begin_transaction(Instant now) {
  now_ = now;
  receiver_.drain();
}

// In the order in which they fell due, however late it is: a repeat keeps its route alive, and a request that
// waits for an orphan's notice must follow it.
void MadHandshake::run_timers(Instant until) {
  sender_.release();
  for (size_t step = 0;
       step < kStepsPerTurn && connections_.next_deadline() <= std::min(until, router_.next_deadline());
       ++step)
    receiver_.time_out(connections_.next_due());
  router_.advance(now_, std::min(until, connections_.next_deadline()));
}

// A MAD between two programs is acted on within the transaction that sent it, so no restart falls between
// them.
void MadHandshake::end_transaction() {
  receiver_.drain();
  for (size_t step = 0; step < kStepsPerTurn && sender_.send_next(); ++step) receiver_.drain();
}

Instant MadHandshake::next_deadline() const {
  return receiver_.has_mail() ? Instant{} : std::min(sender_.next_deadline(), connections_.next_deadline());
}

const Endpoint* MadHandshake::endpoint_on(const Route& route) const {
  const bool is_ours = !route.orphan && router_.routes().lease(route.lease).of_host();
  const Connection* connection = is_ours ? receiver_.connection_on(route) : nullptr;
  return connection ? connection->end : nullptr;
}

void MadHandshake::catch_up(bool has_discarded_connections) {
  for (const auto& [id, connection] : connections_.all()) {
    if (!is_live(connection.state)) continue;
    sender_.resume(connection);
    sender_.claim_route(connection);
    receiver_.catch_up(connection);
  }
  const RouteTable& routes = router_.routes();
  for (RouteId id = 0; id < routes.end_id(); ++id) {
    const Route* route = routes.find(id);
    if (!route || route->orphan || !routes.lease(route->lease).of_host() || endpoint_on(*route)) continue;
    // A route that was released has a payer. One whose request has not been seen yet has none, and that peer
    // must be free to ask again.
    const bool was_discarded = has_discarded_connections && routes.account_of(id).client == kHostClient &&
                               route->state != RouteState::ReqReceived &&
                               route->state != RouteState::SidrReceived;
    was_discarded || route->deadline == Instant::max() ? router_.abandon(id, now_) : router_.release(id);
  }
}

// Naming another user's QP would make the peer drop that user's connection as stale.
bool MadHandshake::is_foreign_qp(const Endpoint& end, uint32_t qpn) const {
  const uid_t user = end.charge.account().user;
  if (end.is_sidr() || user == 0) return false;
  const Connection* other = connections_.by_own_qp({router_.port(end.port).node_guid, qpn});
  return other && other->end->charge.account().user != user;
}

Status MadHandshake::prepare(const Endpoint& end, const ConnParams& params) {
  if (is_foreign_qp(end, params.qp_num)) return MADMUX_E_IN_USE;
  connections_.add(
      {&end, State::Resolved, make_request(end, params, {router_.port(end.port).node_guid, psn_of(end)})});
  return 0;
}

void MadHandshake::connect(const Endpoint& end) {
  const Connection& connection = at(end);
  connections_.update(connection, [&](Connection& changed) {
    changed.comm_id = receiver_.pick_comm_id(end);
    changed.request.set(header::local_id, changed.comm_id);
    changed.request.set(header::tid, changed.comm_id);
    changed.state = State::Connecting;
  });
  sender_.queue_request(connection);
}

Status MadHandshake::accept(const Endpoint& end, const ConnParams& params) {
  if (is_foreign_qp(end, params.qp_num)) return MADMUX_E_IN_USE;
  const Connection& connection = at(end);
  const Mad reply = make_reply(connection, params, {router_.port(end.port).node_guid, psn_of(end)});
  connections_.update(connection, [&](Connection& changed) { changed.reply = reply; });
  if (end.is_sidr()) {
    sender_.send(connection, reply);
    sender_.enter(connection, State::Closed);
  } else {
    sender_.begin(connection, State::Accepted);
  }
  return 0;
}

Status MadHandshake::reject(const Endpoint& end, const RejectParams& params) {
  sender_.send(at(end), make_rejection(at(end), params));
  sender_.enter(at(end), State::Closed);
  return 0;
}

void MadHandshake::delay(const Endpoint& end) {
  const bool peer_waits = has(end) && (state(end) == State::Requested || state(end) == State::Responded);
  if (peer_waits && !end.is_sidr()) sender_.send(at(end), make_mra(at(end)));
}

Status MadHandshake::establish(const Endpoint& end) {
  const Connection& connection = at(end);
  if (end.passive) {
    sender_.send_waiting_answer(connection);
    router_.confirm(sender_.route_of(connection), now_);
    sender_.enter(connection, State::Established);
  } else {
    sender_.begin(connection, State::Established);
  }
  return 0;
}

Status MadHandshake::disconnect(const Endpoint& end) {
  const Connection& connection = at(end);
  if (connection.state < State::Disconnecting) {
    sender_.begin(connection, State::Disconnecting);
  } else if (connection.state == State::PeerClosed) {
    sender_.send(connection,
                 make_message(Kind::Drep, connection.dreq_tid, connection.comm_id, connection.peer_comm_id));
    sender_.enter_timewait(connection, !end.finished);
  }
  return 0;
}

void MadHandshake::close(const Endpoint& end) {
  const Connection* connection = connections_.of(end);
  if (!connection || connection->state == State::Closed) return;
  sender_.tell_peer(*connection);
  sender_.enter(*connection, State::Closed);
}

void MadHandshake::owner_changed(const Endpoint& end) {
  if (const Connection* connection = connections_.of(end)) sender_.claim_route(*connection);
}

State MadHandshake::state(const Endpoint& end) const {
  const Connection* connection = connections_.of(end);
  return connection ? connection->state : end.state;
}

void MadHandshake::describe(const Endpoint& end, madmux_info& info) const {
  const Connection* connection = connections_.of(end);
  if (!connection) return;
  info.peer_guid = connection->peer_qp().ca_guid;
  info.peer = read_peer_message(*connection, end.passive ? connection->request : connection->reply).params;
  info.qp_num = connection->own_qp().qpn;
}

Status MadHandshake::qp_attr(const Endpoint& end, uint32_t qp_state, madmux_qp_attr& attr) const {
  const Connection none{&end};
  const Connection* connection = connections_.of(end);
  return fill_qp_attr(connection ? *connection : none, router_.port(end.port), psn_of(end), qp_state, attr);
}

}  // namespace madmux::cm
