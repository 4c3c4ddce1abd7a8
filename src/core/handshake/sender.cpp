#include "src/core/handshake/sender.hpp"

#include <utility>

#include "src/core/handshake/messages.hpp"

namespace madmux::cm {
namespace {

// A lost REP costs the time that our REQ asks for. This is 2.1 s, half of what Linux asks. Less would be
// unsafe: the peer gives up a REP or DREQ after 16 such waits, and those must outlast a restart of the
// daemon.
constexpr uint8_t kPromptTimeout = 19;

// How long Linux waits between two repeats.
Duration retry_interval(const Connection& connection) {
  // A peer's REQ sets this end's timers, and must not make it spin.
  constexpr Duration kShortest = std::chrono::milliseconds(1);
  if (connection.end->is_sidr()) return cm_timeout(peers_timeout(*connection.end));
  const Mad& request = connection.request;
  const Duration round_trip = cm_timeout(request.get8(req::ack_timeout));
  if (connection.mra_timeout != 0)
    return std::max(kShortest, cm_timeout(connection.mra_timeout) + round_trip);
  if (connection.end->passive) return std::max(kShortest, cm_timeout(request.get8(req::local_cm_timeout)));
  return cm_timeout(request.get8(req::remote_cm_timeout)) + round_trip;
}

unsigned retries_of(const Connection& connection) {
  const Endpoint& end = *connection.end;
  return end.is_sidr() ? end.options.cm_retries : connection.request.get8(req::max_cm_retries);
}

// A SIDR listener forgets a request as it answers, so a repeat that crossed the answer would reach its
// program as a second request.
bool may_repeat_early(const Connection& connection) {
  return !has_fixed_timeout(*connection.end) && !connection.end->is_sidr() && connection.mra_timeout == 0;
}

// The wait after the message has been sent `sends` times. There are as many waits as in Linux, and they add
// up to the same time. Fewer than half of them are short, and each of those is three times the one before:
// with only 15 repeats to spend, doubling would leave too few for a long outage.
Duration next_wait(const Connection& connection, Duration answer_time) {
  const Duration interval = retry_interval(connection);
  const unsigned sends = connection.sends, retries = retries_of(connection);
  const Duration even = interval + connection.saved_time / (std::max(retries + 1, sends) + 1 - sends);
  const bool is_early = sends == 1 || connection.saved_time > Duration{};
  if (!may_repeat_early(connection) || !is_early || 2 * sends >= retries) return even;
  for (unsigned earlier = 1; earlier < sends; ++earlier) answer_time *= 3;
  return std::min(answer_time, even);
}

Pacer::Priority follow_up_priority(const Connection& connection) {
  return connection.state == State::Established ? Pacer::kRtu : Pacer::kFollowUp;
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
  pacer_.remove(connection.end->id);
  connections_.update(connection, [&](Connection& changed) {
    changed.state = state;
    changed.sends = changed.mra_timeout = 0;
    changed.deadline = Instant::max();
    changed.saved_time = {};
  });
}

void Sender::begin(const Connection& connection, State state) {
  if (connection.state == State::Accepted) send_waiting_answer(connection);
  enter(connection, state);
  if (queue(connection, follow_up_priority(connection), true)) send_queued(connection);
}

bool Sender::queue(const Connection& connection, Pacer::Priority priority, bool hurry) {
  const Endpoint& end = *connection.end;
  return pacer_.queue(end.id, end.charge.account().client, end.destination_gid(), priority, hurry, now_);
}

void Sender::send_queued(const Connection& connection) {
  const Endpoint& end = *connection.end;
  // A DREQ that has caught up with the RTU takes it along.
  if (connection.state == State::Established || owes_rtu(connection)) {
    pacer_.sent_rtu(end.id, now_);
    send(connection, make_rtu(connection));
    if (connection.state == State::Established) return pacer_.remove(end.id);
  }
  const Duration answer_time = pacer_.sent(end.id, connection.sends > 0, now_);
  connections_.update(connection, [&](Connection& changed) {
    // In a storm we may be slow to answer, and the peer's repeats would only add to it.
    if (++changed.sends == 1 && changed.state == State::Connecting && may_repeat_early(changed) &&
        !pacer_.is_busy(end.id))
      changed.request.set(req::local_cm_timeout, kPromptTimeout);
    const Duration wait = next_wait(changed, answer_time);
    changed.saved_time += retry_interval(changed) - wait;
    changed.deadline = now_ + wait;
  });
  if (connection.state == State::Disconnecting) {
    send(connection, make_dreq(connection.comm_id, connection.comm_id, connection.peer_comm_id,
                               connection.peer_qp().qpn));
  } else {
    send(connection, end.passive ? connection.reply : connection.request);
  }
}

bool Sender::owes_rtu(const Connection& connection) const {
  if (connection.state != State::Established && connection.state != State::Disconnecting) return false;
  const Route* route = router_.routes().find(route_of(connection));
  return route && route->state == RouteState::RepReceived;
}

bool Sender::send_waiting_answer(const Connection& connection) {
  if (!pacer_.is_waiting(connection.end->id)) return false;
  const bool is_due =
      connection.state == State::Accepted || connection.state == State::Established || owes_rtu(connection);
  if (is_due) send_queued(connection);
  return is_due;
}

bool Sender::put_off_first_repeat(const Connection& connection) {
  if (connection.sends != 1 || connection.saved_time == Duration{}) return false;
  const Duration delay = std::min(connection.saved_time, pacer_.put_off_repeat(connection.end->id, now_));
  if (delay == Duration{}) return false;
  connections_.update(connection, [&](Connection& changed) {
    changed.saved_time -= delay;
    changed.deadline = now_ + delay;
  });
  return true;
}

bool Sender::retry(const Connection& connection) {
  if (connection.sends > retries_of(connection)) return false;
  if (put_off_first_repeat(connection)) return true;
  if (queue(connection, Pacer::kRepeat, true) || has_fixed_timeout(*connection.end)) {
    send_queued(connection);
  } else {
    connections_.update(connection, [](Connection& changed) { changed.deadline = Instant::max(); });
  }
  return true;
}

// The early repeats are given back, so that the peer gets as many of its longer waits as Linux would give it.
void Sender::wait_longer(const Connection& connection, uint8_t service_timeout) {
  if (pacer_.is_waiting(connection.end->id)) pacer_.withdraw(connection.end->id);
  connections_.update(connection, [&](Connection& changed) {
    const int64_t early = std::exchange(changed.saved_time, {}) / retry_interval(changed);
    changed.sends = static_cast<uint8_t>(std::max<int64_t>(1, changed.sends - early));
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
  send_waiting_answer(connection);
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
  if (!waits) queue(connection, Pacer::kRequest, false);
}

void Sender::resume(const Connection& connection) {
  if (connection.state == State::Connecting && connection.sends == 0) {
    // The notices that it may have been waiting for have new times.
    if (connection.deadline != Instant::max()) enter(connection, State::Connecting);
    queue_request(connection);
  } else if (connection.awaits_answer() || owes_rtu(connection)) {
    // As at its first send, which decides the part of the window that it counts against.
    queue(connection,
          connection.state == State::Connecting ? Pacer::kRequest : follow_up_priority(connection), false);
    if (connection.awaits_answer() && connection.deadline != Instant::max())
      return pacer_.inherit(connection.end->id, now_);
    if (connection.sends > 0) queue(connection, Pacer::kRepeat, false);
  } else {
    return;
  }
  is_held_ = true;
}

bool Sender::send_next() {
  const Id next = is_held_ ? 0 : pacer_.find_next(now_);
  if (next != 0) send_queued(connections_.all().at(next));
  return next != 0;
}

RouteId Sender::route_of(const Connection& connection) const {
  const bool sidr = connection.end->is_sidr();
  return connection.end->passive ? router_.routes().by_peer_alias(kHostClient, sidr, connection.peer_comm_id)
                                 : router_.routes().by_client_id(kHostClient, sidr, connection.comm_id);
}

void Sender::claim_route(const Connection& connection) {
  // A request that still waits goes into its new owner's window.
  if (connection.state == State::Connecting && connection.sends == 0 &&
      pacer_.is_waiting(connection.end->id)) {
    pacer_.remove(connection.end->id);
    queue(connection, Pacer::kRequest, false);
  }
  if (is_live(connection.state)) router_.assign(route_of(connection), connection.end->charge.account());
}

}  // namespace madmux::cm
