#include "src/core/handshake/receiver.hpp"

#include <cerrno>

#include "src/core/handshake/addressing.hpp"
#include "src/core/handshake/messages.hpp"
#include "src/core/programs/views.hpp"

namespace madmux::cm {
namespace {

const Event kUnreachable{MADMUX_EVENT_UNREACHABLE, ETIMEDOUT};

Event event_from(const Connection& connection, const Mad& mad, uint8_t type, uint32_t status = 0) {
  return {type, status, read_peer_message(connection, mad)};
}

// An MRA is none: its sender still has the work to do.
bool is_answer(Kind kind, State state) {
  if (state == State::Connecting) return kind == Kind::Rep || kind == Kind::Rej || kind == Kind::SidrRep;
  return (state == State::Accepted && kind == Kind::Rtu) ||
         (state == State::Disconnecting && kind == Kind::Drep);
}

}  // namespace

std::optional<Arrival> Receiver::read_arrival(PortId port, const Envelope& request) const {
  const PortInfo& info = router_.port(port);
  const bool ethernet = info.link_layer == LinkLayer::Ethernet;
  const auto ip = read_ip_header(request.mad);
  const uint64_t service_id = request.mad.get(req::service_id);
  const Address local = ip ? address_of(ip->destination, static_cast<uint16_t>(service_id))
                           : address_of(request.destination, 0);
  const Address remote = ip ? address_of(ip->source, ip->source_port) : address_of(request.source, 0);
  // Under RoCE the GIDs are the addresses, so a header that differs lies to get at a narrowed listener.
  const bool from_host = !info.simulated && host_can_use(router_, port, request.source);
  const bool checkable = ethernet && !from_host;
  if (checkable && (local.gid != request.destination || remote.gid != request.source)) return std::nullopt;
  if (info.has_for_container(request.destination)) {
    router_.count_refusal(Reason::ForeignAddress);
    return std::nullopt;
  }
  Arrival arrival{{local, remote, service_id, port, passive_path(request, info)},
                  passive_qp_type(request.mad),
                  ip.has_value()};
  if (!ethernet && ip && !fits_partition(info, request, arrival)) return std::nullopt;
  arrival.path.pkey_index = info.index_of_pkey(arrival.path.pkey).value_or(arrival.path.pkey_index);
  find_arrival_entry(router_, request, arrival);
  return arrival;
}

Admission Receiver::admit(PortId port, const Envelope& request) const {
  const auto arrival = read_arrival(port, request);
  const Admission admission = arrival ? events_.admit(*arrival) : Admission::NoListener;
  // Mail that is still unread may free a slot, and the backlog is checked again after it.
  return admission == Admission::Full && has_mail() ? Admission::Accept : admission;
}

const Connection* Receiver::connection_on(const Route& route) const {
  return route.passive ? connections_.by_requester(route.is_sidr(), route.peer_alias)
                       : connections_.by_comm_id(route.client_id);
}

uint32_t Receiver::pick_comm_id(const Endpoint& end) const {
  for (uint64_t attempt = 1;; ++attempt) {
    const auto id = static_cast<uint32_t>(numbers_.hash(end.id, attempt));
    if (id != 0 && !connections_.by_comm_id(id) &&
        router_.routes().by_client_id(kHostClient, end.is_sidr(), id) == kNone) {
      return id;
    }
  }
}

void Receiver::route_ended(const Route& route) {
  if (const Connection* connection = connection_on(route)) routeless_.push_back(connection->end->id);
}

// Mail goes first, since a message that ends a route has the better reason.
void Receiver::drain() {
  while (has_mail()) {
    for (; !mail_.empty(); mail_.pop_front()) receive(mail_.front());
    if (routeless_.empty()) return;
    const auto found = connections_.all().find(routeless_.front());
    routeless_.pop_front();
    if (found != connections_.all().end() && sender_.route_of(found->second) == kNone)
      lose_route(found->second);
  }
}

// A repeated REQ or DREQ needs no route, so those two go on by their own timers.
void Receiver::lose_route(const Connection& connection) {
  switch (connection.state) {
    case State::Requested:
    case State::Responded:
    case State::Accepted: return close(connection, kUnreachable);
    case State::Established: return finish_disconnect(connection, ECONNRESET);
    case State::PeerClosed:
      sender_.enter_timewait(connection, !connection.end->finished);
      return events_.peer_stopped_waiting(*connection.end);
    default: return;
  }
}

// The router saves a MAD's effect before the handshake sees the MAD, so a kill can fall between the two.
void Receiver::catch_up(const Connection& connection) {
  const Route* route = router_.routes().find(sender_.route_of(connection));
  if (!route) return routeless_.push_back(connection.end->id);
  // The DREP may have left, and then no second DREQ comes.
  if (route->client_owes_drep) {
    deliver(connection.end->port,
            {.mad = make_dreq(route->tid, route->peer_alias, connection.comm_id, route->client_qpn)});
  }
}

void Receiver::time_out(const Connection& connection) {
  const State state = connection.state;
  if (state == State::Timewait) return close(connection, {MADMUX_EVENT_TIMEWAIT_EXIT});
  if (state == State::Connecting && connection.sends == 0) return sender_.queue_request(connection);
  if (!connection.awaits_answer())
    return sender_.enter(connection, state);  // format 1 saved a timer for every wait
  if (sender_.retry(connection)) return;
  sender_.tell_peer(connection);
  state == State::Disconnecting ? finish_disconnect(connection, ETIMEDOUT) : close(connection, kUnreachable);
}

void Receiver::close(const Connection& connection, const Event& event) {
  sender_.enter(connection, State::Closed);
  events_.report(*connection.end, event);
}

void Receiver::finish_disconnect(const Connection& connection, uint32_t status) {
  sender_.enter_timewait(connection, connection.end->options.timewait_event);
  events_.report(*connection.end, {MADMUX_EVENT_DISCONNECTED, status});
}

void Receiver::receive(const Mail& mail) {
  const Envelope& envelope = mail.envelope;
  const Mad& mad = envelope.mad;
  const Kind kind = known_kind(mad);
  if (is_request(kind)) return receive_request(mail, kind);

  const uint32_t sender_id = mad.get32(header::local_id);
  const uint32_t own_id = kind == Kind::SidrRep ? sender_id : mad.get32(header::remote_id);
  // A REJ that withdraws a REQ names no recipient.
  const Connection* connection =
      own_id == 0 ? connections_.by_requester(false, sender_id) : connections_.by_comm_id(own_id);
  if (connection && connection->end->is_sidr() == (kind == Kind::SidrRep) && kind != Kind::Lap &&
      kind != Kind::Apr) {
    if (is_answer(kind, connection->state)) sender_.answered(*connection);
    receive_on(*connection, kind, mad);
  } else if (kind == Kind::Dreq) {
    router_.send(kHostClient, mail.port, answer_to(envelope, make_drep_for(mad)), now_);
  } else if (kind != Kind::Drep) {  // the second of two that crossed is expected
    router_.count_drop(mail.port, Origin::Fabric, kHostClient, Reason::WrongState, envelope);
  }
}

void Receiver::receive_on(const Connection& connection, Kind kind, const Mad& mad) {
  const State state = connection.state;
  if (kind == Kind::Rep) return receive_rep(connection, mad);
  if (kind == Kind::Dreq) return receive_dreq(connection, mad);
  if (kind == Kind::Mra) {  // as in Linux, only the first counts, and only for the message that it names
    const auto answered = static_cast<Answered>(mad.get8(mra::answered));
    const bool fits = (state == State::Connecting && answered == Answered::Req) ||
                      (state == State::Accepted && answered == Answered::Rep);
    if (fits && connection.mra_timeout == 0) sender_.wait_longer(connection, mad.get8(mra::service_timeout));
  } else if (kind == Kind::Rtu) {
    if (state != State::Accepted) return;
    sender_.enter(connection, State::Established);
    events_.report(*connection.end, {MADMUX_EVENT_ESTABLISHED});
  } else if (kind == Kind::SidrRep) {
    if (state != State::Connecting) return;
    const uint8_t status = mad.get8(sidr_rep::status);
    if (status == 0) connections_.update(connection, [&](Connection& changed) { changed.reply = mad; });
    close(connection, event_from(connection, mad,
                                 status == 0 ? MADMUX_EVENT_SIDR_RESPONSE : MADMUX_EVENT_REJECTED, status));
  } else if (state == State::PeerClosed) {  // a REJ or DREP is left, and either has ended the route
    lose_route(connection);
  } else {
    receive_last_word(connection, kind, mad);
  }
}

void Receiver::receive_last_word(const Connection& connection, Kind kind, const Mad& mad) {
  const State state = connection.state;
  // A route that has the peer's ID now is that of a new request, further on in the mail, and must stay.
  const Route* next = router_.routes().find(sender_.route_of(connection));
  if (next && next->state == RouteState::ReqReceived) sender_.enter_without_route(connection, State::Closed);
  if (kind == Kind::Rej && state != State::Disconnecting) {
    close(connection, event_from(connection, mad, MADMUX_EVENT_REJECTED, mad.get32(rej::reason)));
  } else if (state == State::Established || state == State::Disconnecting) {
    finish_disconnect(connection, 0);
  } else {  // a DREP that nobody asked for says that the peer has forgotten the connection
    close(connection, {MADMUX_EVENT_UNREACHABLE, ECONNRESET});
  }
}

bool Receiver::receive_repeat(const Mail& mail, Kind kind) {
  const Mad& mad = mail.envelope.mad;
  const Connection* known = connections_.by_requester(kind == Kind::SidrReq, mad.get32(header::local_id));
  if (!known) return false;
  const Endpoint& end = *known->end;
  if (end.port != mail.port || end.destination_gid() != mail.envelope.source ||
      end.service_id != mad.get(req::service_id) || known->peer_qp() != known->sender_of(mad)) {
    close(*known, kUnreachable);  // the router has let the old route go, and given its ID to this one
    return false;
  }
  sender_.claim_route(*known);
  if (known->state == State::Requested && !end.is_sidr()) sender_.send(*known, make_mra(*known));
  if (known->state == State::Accepted && !sender_.send_waiting_answer(*known))
    sender_.send(*known, known->reply);
  return true;
}

void Receiver::receive_request(const Mail& mail, Kind kind) {
  if (receive_repeat(mail, kind)) return;
  const Envelope& request = mail.envelope;
  const Mad& mad = request.mad;
  const uint32_t peer_id = mad.get32(header::local_id);
  const auto refuse_with = [&](const Mad& answer) {
    router_.send(kHostClient, mail.port, answer_to(request, answer), now_);
  };
  if (kind == Kind::Req && end_stale_connection({mad.get(req::ca_guid), mad.get32(req::qpn)}))
    return refuse_with(
        make_rej(mad.get(header::tid), 0, peer_id, Answered::Req, RejectReason::StaleConnection));
  const auto arrival = read_arrival(mail.port, request);
  const Admission admission = arrival ? events_.admit(*arrival) : Admission::NoListener;
  if (admission == Admission::Full) {
    router_.release(router_.routes().by_peer_alias(kHostClient, kind == Kind::SidrReq, peer_id));
    return router_.count_drop(mail.port, Origin::Fabric, kHostClient, Reason::BacklogFull, request);
  }
  const Endpoint* end = admission == Admission::Accept ? events_.open_request(*arrival) : nullptr;
  if (!end) return refuse_with(make_refusal(mad, admission == Admission::Accept));

  const Connection& connection =
      connections_.add({end, State::Requested, mad, {}, pick_comm_id(*end), peer_id});
  sender_.claim_route(connection);
  if (sender_.route_of(connection) == kNone) routeless_.push_back(end->id);  // it ended behind this request
  events_.report(*end, event_from(connection, mad, MADMUX_EVENT_REQUEST));
}

// A QP that is in a new handshake has left its old connection, as after a reboot.
bool Receiver::end_stale_connection(const QpName& peer) {
  const Connection* stale = connections_.by_peer_qp(peer);
  if (stale && stale->state == State::Established) sender_.begin(*stale, State::Disconnecting);
  return stale != nullptr;
}

void Receiver::receive_rep(const Connection& connection, const Mad& mad) {
  if (sender_.send_waiting_answer(connection)) return;
  if (connection.state == State::Responded) sender_.send(connection, make_mra(connection));
  if (connection.state == State::Established) sender_.send(connection, make_rtu(connection));
  if (connection.state != State::Connecting) return;

  const uint32_t peer_id = mad.get32(header::local_id);
  if (end_stale_connection(connection.sender_of(mad))) {
    constexpr auto kStale = RejectReason::StaleConnection;
    sender_.send(connection,
                 make_rej(mad.get(header::tid), connection.comm_id, peer_id, Answered::Rep, kStale));
    return close(connection, {MADMUX_EVENT_REJECTED, static_cast<uint32_t>(kStale)});
  }
  connections_.update(connection, [&](Connection& changed) {
    changed.peer_comm_id = peer_id;
    changed.reply = mad;
  });
  sender_.enter(connection, State::Responded);
  events_.report(*connection.end, event_from(connection, mad, MADMUX_EVENT_RESPONSE));
}

void Receiver::receive_dreq(const Connection& connection, const Mad& mad) {
  if (!connection.has_reply() || connection.state == State::PeerClosed ||
      mad.get(dreq::remote_qpn) != connection.own_qp().qpn) {
    return;
  }
  if (connection.state == State::Disconnecting) {
    sender_.send(connection, make_drep_for(mad));
    return finish_disconnect(connection, 0);
  }
  connections_.update(connection, [&](Connection& changed) { changed.dreq_tid = mad.get(header::tid); });
  sender_.enter(connection, State::PeerClosed);
  events_.report(*connection.end, {MADMUX_EVENT_DISCONNECTED});
}

}  // namespace madmux::cm
