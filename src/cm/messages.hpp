#pragma once

// Between a program's parameters and the CM messages that carry them.

#include "src/cm/endpoint.hpp"

namespace madmux::cm {

constexpr uint32_t kRdmaCmQkey = 0x01234567;

// What the daemon chooses for a message.
struct Stamp {
  uint64_t ca_guid;
  uint32_t psn;
};

// A REQ or SIDR_REQ, and a REP or SIDR_REP. The private data must fit; see room_for_private_data().
Mad make_request(const Endpoint& endpoint, const madmux_conn_params& params, const Stamp& stamp);
Mad make_reply(const Endpoint& endpoint, const madmux_conn_params& params, const Stamp& stamp);
Mad make_rejection(const Endpoint& endpoint, const madmux_reject_params& params);
Mad make_mra(const Endpoint& endpoint);
size_t room_for_private_data(const Endpoint& endpoint, Kind kind);

// What the peer said in a request, a reply or a REJ, from this end's view.
madmux_conn_params read_params(const Endpoint& endpoint, const Mad& mad);
uint8_t passive_qp_type(const Mad& request);  // 0 for a transport that has no QP type
madmux_path passive_path(const Envelope& request, bool ethernet);

// One end of a connection, as the two messages name it. Zero until its message exists.
struct QpName {
  uint64_t ca_guid = 0;
  uint32_t qpn = 0;

  auto operator<=>(const QpName&) const = default;
};
QpName sender_of(const Endpoint& endpoint, const Mad& mad);
inline QpName own_qp(const Endpoint& end) { return sender_of(end, end.passive ? end.reply : end.request); }
inline QpName peer_qp(const Endpoint& end) { return sender_of(end, end.passive ? end.request : end.reply); }

}  // namespace madmux::cm
