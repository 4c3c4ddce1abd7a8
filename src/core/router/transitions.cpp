#include "src/core/router/transitions.hpp"

namespace madmux {
namespace {

using namespace std::chrono_literals;

// For queueing and scheduling on both sides, which the CM's timeouts do not cover.
constexpr Duration kSlack = 2s;
// A SIDR_REQ states no timeouts. These are the RDMA CM's.
constexpr uint8_t kSidrTimeout = 20, kSidrRetries = 15;

bool awaits_reply_to_req(const Route& route) {
  return route.state == RouteState::ReqSent || route.state == RouteState::ReqReceived;
}

bool awaits_rtu(const Route& route) {
  return route.state == RouteState::RepSent || route.state == RouteState::RepReceived;
}

void outlast_retries(Route& route, bool of_requester, Instant now) {
  const Duration each = route.mra_timeout == 0
                            ? retry_interval(route, of_requester)
                            : cm_timeout(route.mra_timeout) + cm_timeout(route.ack_timeout);
  const int tries_left = std::max(1, route.max_retries + 1 - route.retries);
  route.deadline = std::max(route.deadline, now + tries_left * each + kSlack);
}

void count_retry(Route& route, bool of_requester, Instant now) {
  if (route.retries < UINT8_MAX) ++route.retries;
  outlast_retries(route, of_requester, now);
}

void begin_waiting(Route& route, RouteState state, bool of_requester, Instant now) {
  enter_state(route, state, now);
  route.retries = 0;
  route.deadline = now;
  outlast_retries(route, of_requester, now);
}

Step apply_mra(Route& route, const Mad& mad, bool from_requester, Instant now) {
  if (route.state == RouteState::Established) return Step::Continues;  // for a LAP
  if (from_requester ? !awaits_rtu(route) : !awaits_reply_to_req(route)) return Step::Refused;
  if (route.mra_timeout == 0) {  // Linux heeds the first only
    route.mra_timeout = std::max<uint8_t>(1, mad.get8(mra::service_timeout));
    outlast_retries(route, !from_requester, now);
  }
  return Step::Continues;
}

void set_qpn(Route& route, bool of_client, uint32_t qpn) {
  if (of_client) route.client_qpn = qpn;
  if (!of_client) route.peer_qpn = qpn;
}

Step apply_rep(Route& route, const Mad& mad, bool from_client, Instant now) {
  // The client was only slow, and not established by data.
  if (route.state == RouteState::Established && route.half_open) {
    enter_state(route, RouteState::RepSent, now);
    route.deadline = now;
  }
  if (awaits_rtu(route)) count_retry(route, false, now);
  if (!awaits_reply_to_req(route)) return Step::Continues;
  const bool xrc =
      route.transport == Transport::Unknown ? mad.get(rep::qpn) == 0 : route.transport == Transport::Xrc;
  set_qpn(route, from_client, mad.get32(xrc ? rep::xrc_qpn : rep::qpn));
  (from_client ? route.client_guid : route.peer_guid) = mad.get(rep::ca_guid);
  begin_waiting(route, from_client ? RouteState::RepSent : RouteState::RepReceived, false, now);
  return Step::Continues;
}

Step apply_rtu(Route& route, Instant now) {
  if (awaits_reply_to_req(route)) return Step::Refused;
  if (awaits_rtu(route)) establish(route, now);
  if (route.state == RouteState::Established) route.half_open = false;
  return Step::Continues;
}

Step apply_dreq(Route& route, const Mad& mad, bool from_client, bool from_requester, Instant now) {
  if (awaits_reply_to_req(route)) return Step::Refused;
  // Its recipient will ignore a DREQ with another QPN, so the connection is not closing.
  const uint32_t recipient_qpn = from_client ? route.peer_qpn : route.client_qpn;
  if (mad.get(dreq::remote_qpn) != recipient_qpn && route.state != RouteState::Closing) {
    return Step::Continues;
  }
  if (route.state != RouteState::Closing) {
    begin_waiting(route, RouteState::Closing, from_requester, now);
  } else if (from_client ? route.peer_owes_drep : route.client_owes_drep) {
    count_retry(route, from_requester, now);
  } else {
    outlast_retries(route, from_requester, now);
  }
  if (from_client) route.peer_owes_drep = true;
  if (!from_client) route.client_owes_drep = true;
  return Step::Continues;
}

Step apply_drep(Route& route, const Lease& lease, bool from_client) {
  if (awaits_reply_to_req(route)) return Step::Refused;
  // Linux ignores a DREP that answers nothing, so it must not end a program's connection.
  if (!from_client && lease.of_host() && route.state != RouteState::Closing) return Step::Refused;
  // Any other that nobody owes comes from an end that no longer knows the connection.
  if (from_client) route.client_owes_drep = false;
  if (!from_client) route.peer_owes_drep = false;
  return route.client_owes_drep || route.peer_owes_drep ? Step::Continues : Step::Ends;
}

}  // namespace

std::string_view name_of(RouteState state) {
  constexpr std::array<std::string_view, 8> kNames{"req_sent",     "req_received", "rep_sent",
                                                   "rep_received", "established",  "closing",
                                                   "sidr_sent",    "sidr_received"};
  return kNames[static_cast<size_t>(state)];
}

void enter_state(Route& route, RouteState state, Instant now) {
  route.state = state;
  route.state_since = now;
  route.mra_timeout = 0;
}

void establish(Route& route, Instant now) {
  enter_state(route, RouteState::Established, now);
  route.deadline = Instant::max();
}

void become_orphan(Route& route, Instant first_notice) {
  // DREQs that the client has sent count among those that the peer is to get.
  const bool sent_dreqs = route.peer_owes_drep && !route.client_owes_drep;
  route.retries = sent_dreqs ? std::min(route.retries, route.max_retries) + 1 : 0;
  route.orphan = true;
  route.deadline = first_notice;
}

Duration retry_interval(const Route& route, bool of_requester) {
  if (!of_requester) return cm_timeout(route.local_cm_timeout);
  return cm_timeout(route.remote_cm_timeout) + cm_timeout(route.ack_timeout);
}

Route route_for_request(const Mad& request, bool from_client, Instant now) {
  Route route;
  route.passive = route.half_open = !from_client;
  route.created = now;
  route.tid = request.get(header::tid);
  route.service_id = request.get(req::service_id);
  if (kind_of(request) == Kind::SidrReq) {
    route.remote_cm_timeout = kSidrTimeout;
    route.max_retries = kSidrRetries;
    begin_waiting(route, from_client ? RouteState::SidrSent : RouteState::SidrReceived, true, now);
    return route;
  }
  set_qpn(route, from_client, request.get32(req::qpn));
  (from_client ? route.client_guid : route.peer_guid) = request.get(req::ca_guid);
  route.transport =
      request.get(req::transport) == req::kExtendedTransport ? Transport::Xrc : Transport::Plain;
  route.remote_cm_timeout = request.get8(req::remote_cm_timeout);
  route.local_cm_timeout = request.get8(req::local_cm_timeout);
  route.ack_timeout = request.get8(req::ack_timeout);
  route.max_retries = request.get8(req::max_cm_retries);
  begin_waiting(route, from_client ? RouteState::ReqSent : RouteState::ReqReceived, true, now);
  return route;
}

bool repeats_request(const Route& route, const Mad& request) {
  if (route.state == RouteState::Closing || route.service_id != request.get(req::service_id)) return false;
  if (route.is_sidr()) return true;
  return request.get(req::qpn) == (route.passive ? route.peer_qpn : route.client_qpn) &&
         request.get(req::ca_guid) == (route.passive ? route.peer_guid : route.client_guid);
}

std::optional<uint64_t> guid_claimed_by(Kind kind, const Mad& mad) {
  if (kind == Kind::Req) return mad.get(req::ca_guid);
  if (kind == Kind::Rep) return mad.get(rep::ca_guid);
  if (kind == Kind::Rej && is_timeout_rej(mad)) return mad.get(rej::timeout_ca_guid);
  return std::nullopt;
}

Step apply_message(Route& route, const Lease& lease, Kind kind, const Mad& mad, bool from_client,
                   Instant now) {
  const bool from_requester = from_client != route.passive;
  switch (kind) {
    case Kind::Req:
    case Kind::SidrReq:
      if (route.is_sidr() || awaits_reply_to_req(route)) count_retry(route, true, now);
      return Step::Continues;
    case Kind::Mra: return apply_mra(route, mad, from_requester, now);
    case Kind::Rej: return Step::Ends;
    case Kind::Rep: return from_requester ? Step::Refused : apply_rep(route, mad, from_client, now);
    case Kind::Rtu: return from_requester ? apply_rtu(route, now) : Step::Refused;
    case Kind::Dreq: return apply_dreq(route, mad, from_client, from_requester, now);
    case Kind::Drep: return apply_drep(route, lease, from_client);
    case Kind::SidrRep: return from_requester ? Step::Refused : Step::Ends;
    case Kind::Lap:
    case Kind::Apr: return awaits_reply_to_req(route) ? Step::Refused : Step::Continues;
  }
  return Step::Refused;
}

}  // namespace madmux
