#include "src/core/handshake/mad_handshake.hpp"

#include "src/core/handshake/messages.hpp"
#include "src/core/handshake/qp_attr.hpp"

namespace madmux::cm {

void MadHandshake::begin_turn(Instant now) {
  now_ = now;
  receiver_.drain();
}

// In the order in which they fell due, however late it is: a repeat keeps its route alive, and a request that
// waits for an orphan's notice must follow it.
void MadHandshake::run_timers(Instant until) {
  for (size_t step = 0;
       step < kStepsPerTurn && connections_.next_deadline() <= std::min(until, router_.next_deadline());
       ++step)
    receiver_.time_out(connections_.next_due());
  router_.advance(now_, std::min(until, connections_.next_deadline()));
}

// A MAD between two programs is acted on within the turn that sent it, so no restart falls between them.
void MadHandshake::end_turn() {
  receiver_.drain();
  for (size_t step = 0; step < kStepsPerTurn && sender_.send_next_request(); ++step) receiver_.drain();
}

Instant MadHandshake::next_deadline() const {
  return receiver_.has_mail() ? Instant{} : std::min(sender_.next_deadline(), connections_.next_deadline());
}

const Endpoint* MadHandshake::endpoint_on(const Route& route) const {
  const bool is_ours = !route.orphan && router_.routes().lease(route.lease).of_host();
  const Connection* connection = is_ours ? receiver_.connection_on(route) : nullptr;
  return connection ? connection->end : nullptr;
}

void MadHandshake::catch_up() {
  for (const auto& [id, connection] : connections_.all()) {
    if (!is_live(connection.state)) continue;
    if (connection.state == State::Connecting && connection.sends == 0) {
      // The notices that it may have been waiting for have new times.
      if (connection.deadline != Instant::max()) sender_.enter(connection, State::Connecting);
      sender_.queue_request(connection);
    }
    sender_.claim_route(connection);
    receiver_.catch_up(connection);
  }
  const RouteTable& routes = router_.routes();
  for (RouteId id = 0; id < routes.end_id(); ++id) {
    const Route* route = routes.find(id);
    if (!route || route->orphan || !routes.lease(route->lease).of_host() || endpoint_on(*route)) continue;
    route->deadline == Instant::max() ? router_.abandon(id, now_) : router_.release(id);
  }
}

const Connection* MadHandshake::in_state(const Endpoint& end, std::initializer_list<State> states) const {
  const Connection* connection = connections_.of(end);
  return connection && std::ranges::count(states, connection->state) > 0 ? connection : nullptr;
}

Status MadHandshake::check_params(const Endpoint& end, const madmux_conn_params& params, Kind kind) const {
  constexpr uint32_t kLargestQpn = 0xffffff;
  if (params.private_data_len > room_for_private_data(end, kind)) return MADMUX_E_TOO_LONG;
  if (params.qp_num > kLargestQpn) return MADMUX_E_INVALID;
  const uid_t user = end.charge.account().user;
  if (end.is_sidr() || user == 0) return 0;
  // Naming another user's QP would make the peer drop that user's connection as stale.
  const Connection* other = connections_.by_own_qp({router_.port(end.port).node_guid, params.qp_num});
  return other && other->end->charge.account().user != user ? MADMUX_E_IN_USE : 0;
}

Status MadHandshake::prepare(const Endpoint& end, const madmux_conn_params& params) {
  if (end.remote.gid.is_multicast()) return MADMUX_E_INVALID;
  if (const Status status = check_params(end, params, end.is_sidr() ? Kind::SidrReq : Kind::Req))
    return status;
  connections_.add(
      {&end, State::Resolved, make_request(end, params, {router_.port(end.port).node_guid, psn_of(end)})});
  return 0;
}

void MadHandshake::connect(const Endpoint& end) {
  const Connection& connection = connections_.all().at(end.id);
  connections_.update(connection, [&](Connection& changed) {
    changed.comm_id = receiver_.pick_comm_id(end);
    changed.request.set(header::local_id, changed.comm_id);
    changed.request.set(header::tid, changed.comm_id);
    changed.state = State::Connecting;
  });
  sender_.queue_request(connection);
}

Status MadHandshake::accept(const Endpoint& end, const madmux_conn_params& params) {
  const Connection* connection = in_state(end, {State::Requested});
  if (!connection) return MADMUX_E_STATE;
  if (const Status status = check_params(end, params, end.is_sidr() ? Kind::SidrRep : Kind::Rep))
    return status;
  const Mad reply = make_reply(*connection, params, {router_.port(end.port).node_guid, psn_of(end)});
  connections_.update(*connection, [&](Connection& changed) { changed.reply = reply; });
  if (end.is_sidr()) {
    sender_.send(*connection, reply);
    sender_.enter(*connection, State::Closed);
  } else {
    sender_.begin_retries(*connection, State::Accepted);
  }
  return 0;
}

Status MadHandshake::reject(const Endpoint& end, const madmux_reject_params& params) {
  const Connection* connection = in_state(end, {State::Requested, State::Responded, State::Accepted});
  if (!connection) return MADMUX_E_STATE;
  if (params.info_len > sizeof params.info ||
      params.private_data_len > room_for_private_data(end, end.is_sidr() ? Kind::SidrRep : Kind::Rej)) {
    return MADMUX_E_TOO_LONG;
  }
  // A peer looks up a REJ for timeout by the GUID in it, which could name anybody's connection.
  if (end.is_sidr() ? params.reason > UINT8_MAX : params.reason == uint16_t(RejectReason::Timeout))
    return MADMUX_E_INVALID;
  sender_.send(*connection, make_rejection(*connection, params));
  sender_.enter(*connection, State::Closed);
  return 0;
}

void MadHandshake::delay(const Endpoint& end) {
  const Connection* connection = in_state(end, {State::Requested, State::Responded});
  if (connection && !end.is_sidr()) sender_.send(*connection, make_mra(*connection));
}

Status MadHandshake::establish(const Endpoint& end) {
  const Connection* connection = in_state(end, {State::Responded, State::Accepted});
  if (!connection) return in_state(end, {State::Established}) ? MADMUX_E_ALREADY : MADMUX_E_STATE;
  if (end.passive) router_.confirm(sender_.route_of(*connection), now_);
  if (!end.passive) sender_.send(*connection, make_rtu(*connection));
  sender_.enter(*connection, State::Established);
  return 0;
}

Status MadHandshake::disconnect(const Endpoint& end) {
  if (const Connection* up = in_state(end, {State::Accepted, State::Established})) {
    sender_.begin_retries(*up, State::Disconnecting);
  } else if (const Connection* asked = in_state(end, {State::PeerClosed})) {
    sender_.send(*asked, make_message(Kind::Drep, asked->dreq_tid, asked->comm_id, asked->peer_comm_id));
    sender_.enter_timewait(*asked, !end.finished);
  }
  return in_state(end, {State::Disconnecting, State::Timewait, State::Closed}) ? 0 : MADMUX_E_STATE;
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
