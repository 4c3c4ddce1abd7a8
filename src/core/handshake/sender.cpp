#include "src/core/handshake/sender.hpp"

#include "src/core/handshake/messages.hpp"

namespace madmux::cm {
namespace {

Duration retry_interval(const Connection& connection) {
  // A peer's REQ sets this end's timers, and must not make it spin.
  constexpr Duration kShortest = std::chrono::milliseconds(1);
  if (connection.end->is_sidr()) return cm_timeout(connection.end->options.cm_timeout);
  const Mad& request = connection.request;
  const Duration round_trip = cm_timeout(request.get8(req::ack_timeout));
  if (connection.mra_timeout != 0)
    return std::max(kShortest, cm_timeout(connection.mra_timeout) + round_trip);
  if (connection.end->passive) return std::max(kShortest, cm_timeout(request.get8(req::local_cm_timeout)));
  return cm_timeout(request.get8(req::remote_cm_timeout)) + round_trip;
}

}  // namespace

// What the router refuses it has counted, and the retry timer treats it like any loss.
Refusal Sender::send(const Connection& connection, const Mad& mad) {
  const Endpoint& end = *connection.end;
  const PortInfo& port = router_.port(end.port);
  const Path way{.lid = end.path.dlid,
                 .pkey_index = end.path.pkey_index,
                 .service_level = end.path.sl,
                 .path_bits = port.path_bits_of(end.path.slid),
                 .roce = end.roce,
                 .global = port.link_layer == LinkLayer::InfiniBand && end.path.hop_limit > 0,
                 .traffic_class = end.path.traffic_class,
                 .hop_limit = end.path.hop_limit,
                 .flow_label = end.path.flow_label,
                 .netdev = end.netdev};
  return router_.send_for(end.charge.account(), end.port, {end.source_gid(), end.destination_gid(), way, mad},
                          now_);
}

void Sender::enter(const Connection& connection, State state) {
  if (is_live(connection.state) && !is_live(state)) router_.release(route_of(connection));
  enter_without_route(connection, state);
}

void Sender::enter_without_route(const Connection& connection, State state) {
  answered(connection);
  connections_.update(connection, [&](Connection& changed) {
    changed.state = state;
    changed.sends = changed.mra_timeout = 0;
    changed.deadline = Instant::max();
  });
}

void Sender::begin_retries(const Connection& connection, State state) {
  enter(connection, state);
  retry(connection);
}

bool Sender::retry(const Connection& connection) {
  const Endpoint& end = *connection.end;
  if (connection.sends >
      (end.is_sidr() ? end.options.cm_retries : connection.request.get8(req::max_cm_retries)))
    return false;
  connections_.update(connection, [&](Connection& changed) {
    ++changed.sends;
    changed.deadline = now_ + retry_interval(connection);
  });
  if (connection.state == State::Disconnecting) {
    send(connection, make_dreq(connection.comm_id, connection.comm_id, connection.peer_comm_id,
                               connection.peer_qp().qpn));
  } else {
    send(connection, end.passive ? connection.reply : connection.request);
  }
  return true;
}

void Sender::wait_longer(const Connection& connection, uint8_t service_timeout) {
  connections_.update(connection, [&](Connection& changed) {
    changed.mra_timeout = std::max<uint8_t>(1, service_timeout);
    changed.deadline =
        now_ + cm_timeout(changed.mra_timeout) + cm_timeout(changed.request.get8(req::ack_timeout));
  });
}

// The router answers repeated DREQs, so time-wait only tells the program when its QP number is safe again.
void Sender::enter_timewait(const Connection& connection, bool wanted) {
  enter(connection, wanted ? State::Timewait : State::Closed);
  if (!wanted) return;
  connections_.update(connection, [this](Connection& changed) {
    changed.deadline = now_ + cm_timeout(changed.request.get8(req::ack_timeout));
  });
}

void Sender::tell_peer(const Connection& connection) {
  if (!is_live(connection.state) || route_of(connection) == kNone) return;
  if (connection.state == State::Requested && !send(connection, make_rejection(connection, {}))) return;
  router_.abandon(route_of(connection), now_);
}

void Sender::queue_request(const Connection& connection) {
  const Endpoint& end = *connection.end;
  // It waits for the peers of the connections that its program has abandoned to be told.
  const Instant last_notice = end.charge.account().last_teardown;
  const bool waits = connection.deadline == Instant::max() && last_notice >= router_.next_deadline();
  if (waits || connection.deadline != Instant::max()) {
    connections_.update(connection, [&](Connection& changed) {
      changed.deadline = waits ? last_notice + Duration(1) : Instant::max();
    });
  }
  if (!waits) window_.add(end.id, end.charge.account().client, end.destination_gid());
}

bool Sender::send_next_request() {
  const Id next = window_.take_next(now_);
  if (next != 0) retry(connections_.all().at(next));
  return next != 0;
}

RouteId Sender::route_of(const Connection& connection) const {
  const bool sidr = connection.end->is_sidr();
  return connection.end->passive ? router_.routes().by_peer_alias(kHostClient, sidr, connection.peer_comm_id)
                                 : router_.routes().by_client_id(kHostClient, sidr, connection.comm_id);
}

void Sender::claim_route(const Connection& connection) {
  if (is_live(connection.state)) router_.assign(route_of(connection), connection.end->charge.account());
}

}  // namespace madmux::cm
