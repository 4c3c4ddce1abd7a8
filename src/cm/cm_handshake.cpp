// What this end of a connection sends, and its timers.

#include <cerrno>

#include "src/cm/cm.hpp"

namespace madmux::cm {
namespace {

constexpr uint32_t kLargestQpn = 0xffffff;

Duration retry_interval(const Endpoint& endpoint) {
  // A peer's REQ sets this end's timers, and must not make it spin.
  constexpr Duration kShortest = std::chrono::milliseconds(1);
  if (endpoint.is_sidr()) return cm_timeout(endpoint.options.cm_timeout);
  const Mad& request = endpoint.request;
  const Duration round_trip = cm_timeout(request.get8(req::ack_timeout));
  if (endpoint.mra_timeout != 0) return std::max(kShortest, cm_timeout(endpoint.mra_timeout) + round_trip);
  if (endpoint.passive) return std::max(kShortest, cm_timeout(request.get8(req::local_cm_timeout)));
  return cm_timeout(request.get8(req::remote_cm_timeout)) + round_trip;
}

unsigned retries_of(const Endpoint& endpoint) {
  return endpoint.is_sidr() ? endpoint.options.cm_retries : endpoint.request.get8(req::max_cm_retries);
}

}  // namespace

// What the router refuses it has counted, and the retry timer treats it like any loss.
Refusal Cm::send(const Endpoint& endpoint, const Mad& mad) {
  const madmux_path& path = endpoint.path;
  const bool infiniband = router_.port(endpoint.port).link_layer == LinkLayer::InfiniBand;
  const Path way{.lid = path.dlid,
                 .pkey_index = path.pkey_index,
                 .service_level = path.sl,
                 .roce = endpoint.roce,
                 .global = infiniband && path.hop_limit > 1};
  return router_.send(kHostClient, endpoint.port,
                      {Gid::from_bytes(path.sgid.raw), Gid::from_bytes(path.dgid.raw), way, mad}, now_);
}

Error Cm::check_params(const Endpoint& endpoint, const madmux_conn_params& params, Kind kind) const {
  if (params.private_data_len > room_for_private_data(endpoint, kind)) return MADMUX_E_TOO_LONG;
  if (params.qp_num > kLargestQpn) return MADMUX_E_INVALID;
  if (endpoint.is_sidr() || contexts_.at(endpoint.owner).credentials.uid == 0) return 0;
  // Naming another user's QP would make the peer drop that user's connection as stale.
  const auto other = by_own_qp_.find({port_of(endpoint)->node_guid, params.qp_num});
  const auto user_of = [this](const Endpoint& end) { return contexts_.at(end.owner).credentials.uid; };
  const bool foreign =
      other != by_own_qp_.end() && user_of(endpoints_.at(other->second)) != user_of(endpoint);
  return foreign ? MADMUX_E_IN_USE : 0;
}

Error Cm::prepare_request(Endpoint& endpoint, const madmux_conn_params& params) {
  if (const Error error = check_params(endpoint, params, endpoint.is_sidr() ? Kind::SidrReq : Kind::Req))
    return error;
  endpoint.request = make_request(endpoint, params, {port_of(endpoint)->node_guid, psn_of(endpoint)});
  return 0;
}

void Cm::start_request(Endpoint& endpoint) {
  endpoint.comm_id = pick_comm_id(endpoint);
  endpoint.request.set(header::local_id, endpoint.comm_id);
  endpoint.request.set(header::tid, endpoint.comm_id);
  endpoint.state = State::Connecting;
  index_live(endpoint);
  window_.add(endpoint.id, endpoint.owner, Gid::from_bytes(endpoint.path.dgid.raw));
  touch(endpoint);
}

Error Cm::connect(Endpoint& endpoint, const madmux_conn_params& params) {
  if (endpoint.state != State::Resolved || endpoint.role != Role::Connection || endpoint.is_channel() ||
      !endpoint.children.empty()) {
    return MADMUX_E_STATE;
  }
  if (const Error error = prepare_request(endpoint, params)) return error;
  start_request(endpoint);
  return 0;
}

Error Cm::accept(Endpoint& endpoint, const madmux_conn_params& params) {
  if (endpoint.state != State::Requested) return MADMUX_E_STATE;
  if (const Error error = check_params(endpoint, params, endpoint.is_sidr() ? Kind::SidrRep : Kind::Rep))
    return error;
  endpoint.reply = make_reply(endpoint, params, {port_of(endpoint)->node_guid, psn_of(endpoint)});
  if (endpoint.is_sidr()) {
    send(endpoint, endpoint.reply);
    close(endpoint, {.type = MADMUX_EVENT_CLOSED});
    return 0;
  }
  index_live(endpoint);
  begin_retries(endpoint, State::Accepted);
  return 0;
}

Error Cm::reject(Endpoint& endpoint, const madmux_reject_params& params) {
  const State state = endpoint.state;
  if (!endpoint.is_live() ||
      (state != State::Requested && state != State::Responded && state != State::Accepted)) {
    return MADMUX_E_STATE;
  }
  if (params.info_len > sizeof params.info ||
      params.private_data_len >
          room_for_private_data(endpoint, endpoint.is_sidr() ? Kind::SidrRep : Kind::Rej)) {
    return MADMUX_E_TOO_LONG;
  }
  // A peer looks up a REJ for timeout by the GUID in it, which could name anybody's connection.
  const bool misleading =
      endpoint.is_sidr() ? params.reason > UINT8_MAX : params.reason == uint16_t(RejectReason::Timeout);
  if (misleading) return MADMUX_E_INVALID;
  send(endpoint, make_rejection(endpoint, params));
  fail(endpoint, {.type = MADMUX_EVENT_CLOSED});
  return 0;
}

void Cm::send_rtu(const Endpoint& endpoint) {
  send(endpoint,
       make_message(Kind::Rtu, endpoint.request.get(header::tid), endpoint.comm_id, endpoint.peer_comm_id));
}

// An established ID has no timer, so it must not come up on a route that has ended unnoticed.
bool Cm::has_lost_route(Endpoint& endpoint) {
  if (route_of(endpoint) != kNone) return false;
  set_deadline(endpoint, now_);
  return true;
}

Error Cm::establish(Endpoint& endpoint, bool with_event) {
  if (!endpoint.is_live() || endpoint.joining) return MADMUX_E_STATE;
  if (endpoint.state == State::Established) return MADMUX_E_ALREADY;
  if (endpoint.state != State::Responded && endpoint.state != State::Accepted) return MADMUX_E_STATE;
  if (has_lost_route(endpoint)) return MADMUX_E_STATE;
  if (endpoint.passive) {
    router_.confirm(route_of(endpoint), now_);
  } else {
    send_rtu(endpoint);
  }
  endpoint.state = State::Established;
  set_deadline(endpoint, Instant::max());
  if (with_event) emit(endpoint, {.type = MADMUX_EVENT_ESTABLISHED});
  return 0;
}

Error Cm::disconnect(Endpoint& endpoint) {
  if (endpoint.role != Role::Connection || endpoint.is_sidr()) return MADMUX_E_STATE;
  if (endpoint.joining && endpoint.is_live()) {
    undo_joining(endpoints_.at(endpoint.parent), &endpoint, {.type = MADMUX_EVENT_CLOSED});
    return 0;
  }
  switch (endpoint.state) {
    case State::Accepted:
    case State::Established: begin_retries(endpoint, State::Disconnecting); return 0;
    case State::PeerClosed:
      send(endpoint, make_message(Kind::Drep, endpoint.dreq_tid, endpoint.comm_id, endpoint.peer_comm_id));
      enter_timewait(endpoint);
      return 0;
    case State::Disconnecting:
    case State::Timewait:
    case State::Closed: return 0;
    default: return MADMUX_E_STATE;
  }
}

void Cm::begin_retries(Endpoint& endpoint, State state) {
  endpoint.state = state;
  endpoint.sends = endpoint.mra_timeout = 0;
  send_and_wait(endpoint);
}

void Cm::send_and_wait(Endpoint& endpoint) {
  ++endpoint.sends;
  set_deadline(endpoint, now_ + retry_interval(endpoint));
  if (endpoint.state == State::Disconnecting) {
    send(endpoint,
         make_dreq(endpoint.comm_id, endpoint.comm_id, endpoint.peer_comm_id, peer_qp(endpoint).qpn));
  } else {
    send(endpoint, endpoint.passive ? endpoint.reply : endpoint.request);
  }
}

RouteId Cm::route_of(const Endpoint& endpoint) const {
  const RouteTable& routes = router_.routes();
  return endpoint.passive ? routes.by_peer_alias(kHostClient, endpoint.is_sidr(), endpoint.peer_comm_id)
                          : routes.by_client_id(kHostClient, endpoint.is_sidr(), endpoint.comm_id);
}

// The route lives exactly as long as the peer may still be retrying, MRAs included. False once it is gone.
bool Cm::wait_for_program(Endpoint& endpoint) {
  const RouteId route = route_of(endpoint);
  if (route == kNone) return false;
  constexpr Duration kAfterTheRouter = std::chrono::milliseconds(1), kLongest = std::chrono::hours(1);
  set_deadline(endpoint,
               std::clamp(router_.routes()[route].deadline, now_, now_ + kLongest) + kAfterTheRouter);
  return true;
}

void Cm::time_out(Endpoint& endpoint) {
  switch (endpoint.state) {
    case State::Connecting:
    case State::Accepted:
    case State::Disconnecting:
      if (endpoint.sends <= retries_of(endpoint)) return send_and_wait(endpoint);
      tell_peer(endpoint);
      if (endpoint.state == State::Disconnecting) return end_connection(endpoint, ETIMEDOUT);
      return fail(endpoint, {.status = ETIMEDOUT, .type = MADMUX_EVENT_UNREACHABLE});
    case State::Requested:
    case State::Responded:
      if (!wait_for_program(endpoint))
        fail(endpoint, {.status = ETIMEDOUT, .type = MADMUX_EVENT_UNREACHABLE});
      return;
    case State::PeerClosed:
      if (!wait_for_program(endpoint)) enter_timewait(endpoint);
      return;
    case State::Timewait:
      endpoint.state = State::Closed;
      return emit(endpoint, {.type = MADMUX_EVENT_TIMEWAIT_EXIT, .is_final = true});
    default: return;
  }
}

// The router answers repeated DREQs, so time-wait only tells the program when its QP number is safe again.
void Cm::enter_timewait(Endpoint& endpoint) {
  unindex_live(endpoint);
  endpoint.state = endpoint.finished ? State::Closed : State::Timewait;
  set_deadline(endpoint, endpoint.finished ? Instant::max()
                                           : now_ + cm_timeout(endpoint.request.get8(req::ack_timeout)));
  if (endpoint.is_channel()) channel_ended(endpoints_.at(endpoint.parent));
}

void Cm::end_connection(Endpoint& endpoint, uint32_t status) {
  emit(endpoint,
       {.status = status, .type = MADMUX_EVENT_DISCONNECTED, .is_final = !endpoint.options.timewait_event});
  enter_timewait(endpoint);
}

// Ends an ID other than by a disconnect. The peer knows already, or cannot be told.
void Cm::fail(Endpoint& endpoint, Event event) {
  if (endpoint.is_unread_request()) {  // its program never knew of it
    unindex_live(endpoint);
    endpoint.state = State::Closed;
    return destroy_alone(endpoint);
  }
  if (endpoint.joining && endpoint.is_live() && !endpoints_.at(endpoint.parent).finished) {
    return undo_joining(endpoints_.at(endpoint.parent), &endpoint, event);
  }
  close(endpoint, event);
}

void Cm::close(Endpoint& endpoint, Event event) {
  const bool was_live = endpoint.is_live();
  unindex_live(endpoint);
  release_service(endpoint);
  endpoint.state = State::Closed;
  set_deadline(endpoint, Instant::max());
  event.is_final = true;
  emit(endpoint, event);
  if (endpoint.is_channel() && was_live) channel_ended(endpoints_.at(endpoint.parent));
}

}  // namespace madmux::cm
