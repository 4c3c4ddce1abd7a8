#pragma once

// Between a program's parameters and the CM messages that carry them.

#include "src/core/handshake/connection.hpp"

namespace madmux::cm {

// What the daemon chooses for a message.
struct Stamp {
  uint64_t ca_guid;
  uint32_t psn;
};

// A REQ or SIDR_REQ, and a REP or SIDR_REP. The private data must fit. A request gets its IDs later.
inline bool has_fixed_timeout(const Endpoint& endpoint) {
  return !endpoint.passive && endpoint.options.cm_timeout != Options::kAdaptive;
}
// The exponent of the time that a request grants the peer.
inline uint8_t peers_timeout(const Endpoint& endpoint) {
  constexpr uint8_t kLinuxTimeout = 20;
  return has_fixed_timeout(endpoint) ? endpoint.options.cm_timeout : kLinuxTimeout;
}

Mad make_request(const Endpoint& endpoint, const madmux_conn_params& params, const Stamp& stamp);
Mad make_reply(const Connection& connection, const madmux_conn_params& params, const Stamp& stamp);
Mad make_rejection(const Connection& connection, const madmux_reject_params& params);
Mad make_mra(const Connection& connection);
Mad make_rtu(const Connection& connection);

// What the peer said in a request, a reply or a REJ, from this end's view.
PeerMessage read_peer_message(const Connection& connection, const Mad& mad);
uint8_t passive_qp_type(const Mad& request);  // 0 for a transport that has no QP type
madmux_path passive_path(const Envelope& request, const PortInfo& port);

}  // namespace madmux::cm
