#pragma once

#include <sys/types.h>

#include <string_view>

#include "proto/cm.hpp"
#include "src/core/common/types.hpp"

namespace madmux {

// Saved state holds these values: add only at the end.
enum class RouteState : uint8_t {
  ReqSent,
  ReqReceived,
  RepSent,
  RepReceived,
  Established,
  Closing,
  SidrSent,
  SidrReceived,
};
std::string_view name_of(RouteState state);  // "req_sent"

// Which field of the REP has the QPN. State of format 1 does not say.
enum class Transport : uint8_t { Unknown, Plain, Xrc };

// One client's use of one GID on one port. It outlives the registration while its routes are wound down.
struct Lease {
  ClientId client = kNoClient;
  uid_t user = 0;
  PortId port = 0;
  Gid gid{};
  bool registered = true;
  bool may_answer_late = false;  // a request to it has ended unestablished

  bool of_host() const { return client == kHostClient; }
};

// One client's end of a connection or SIDR exchange. Two local ends make two routes.
// There may be millions, so it has no padding, and numbers are as wide as they are in a MAD.
struct Route {
  Gid peer_gid{};
  Path path{};
  uint32_t lease = kNone;
  uint64_t service_id = 0;
  uint64_t tid = 0;  // of the request
  uint64_t client_guid = 0;
  uint64_t peer_guid = 0;
  Instant created{};
  Instant state_since{};
  Instant deadline = Instant::max();

  uint32_t client_id = 0;   // the client's comm ID, as the client knows it
  uint32_t wire_id = 0;     // and as the peer knows it: unique on the port
  uint32_t peer_id = 0;     // the peer's comm ID, as the peer knows it
  uint32_t peer_alias = 0;  // and as the client knows it: unique for that client

  uint32_t client_qpn : 24 = 0;
  uint32_t retries : 8 = 0;  // repeats seen or sent in the last state that had any
  uint32_t peer_qpn : 24 = 0;
  uint32_t max_retries : 4 = 0;
  RouteState state : 4 = RouteState::ReqSent;
  // Timeout exponents: the REQ's three, and that of an MRA in this state (0 for none).
  uint32_t remote_cm_timeout : 5 = 0, local_cm_timeout : 5 = 0, ack_timeout : 5 = 0, mra_timeout : 5 = 0;
  Transport transport : 2 = Transport::Unknown;

  bool passive : 1 = false;  // the peer asked
  bool local : 1 = false;    // the peer is a client too, and the fabric sees nothing
  bool has_client_id : 1 = false;
  bool has_peer_id : 1 = false;
  bool client_owes_drep : 1 = false;
  bool peer_owes_drep : 1 = false;
  bool orphan : 1 = false;      // the client is gone, and the daemon is telling the peer
  bool superseded : 1 = false;  // the peer has used its ID again for a new request
  bool half_open : 1 = false;   // the peer asked, and no RTU has come

  bool is_sidr() const { return state == RouteState::SidrSent || state == RouteState::SidrReceived; }
};

}  // namespace madmux
