#include "src/core/router/records.hpp"

namespace madmux {
namespace {

template <typename Io, typename L>
void lease_members(Io& io, L& lease) {
  io(lease.client, lease.user, lease.port, lease.gid, lease.registered);
}

// A route's bit fields, as wide as they are saved.
struct Widened {
  Transport transport = Transport::Unknown;
  uint32_t client_qpn = 0, peer_qpn = 0;
  RouteState state{};
  uint8_t retries = 0, max_retries = 0;
  uint8_t remote_cm_timeout = 0, local_cm_timeout = 0, ack_timeout = 0, mra_timeout = 0;
};

template <typename From, typename To>
void copy_bit_fields(const From& from, To& to) {
  to.transport = from.transport;
  to.client_qpn = from.client_qpn;
  to.peer_qpn = from.peer_qpn;
  to.state = from.state;
  to.retries = from.retries;
  to.max_retries = from.max_retries;
  to.remote_cm_timeout = from.remote_cm_timeout;
  to.local_cm_timeout = from.local_cm_timeout;
  to.ack_timeout = from.ack_timeout;
  to.mra_timeout = from.mra_timeout;
}

template <typename Io, typename R>
void route_members(Io& io, R& route, Widened& wide) {
  auto& path = route.path;
  io(route.peer_gid, path.lid, path.pkey_index, path.service_level, path.path_bits, path.roce, path.global);
  if (io.version() >= 2) io(path.traffic_class, path.hop_limit, path.flow_label, path.netdev, wide.transport);
  io(route.service_id, route.tid, route.client_guid, route.peer_guid);
  io(route.created, route.state_since, route.deadline, route.lease);
  io(route.client_id, route.wire_id, route.peer_id, route.peer_alias, wide.client_qpn, wide.peer_qpn);
  io(wide.state, wide.retries, wide.max_retries);
  io(wide.remote_cm_timeout, wide.local_cm_timeout, wide.ack_timeout, wide.mra_timeout);
}

}  // namespace

void encode(Encoder& out, const Lease& lease) { lease_members(out, lease); }

BrokenRule decode(Decoder in, Lease& lease) {
  lease_members(in, lease);
  return in.is_complete() ? kSound : kUndecodable;
}

void encode(Encoder& out, const Route& route) {
  Widened wide;
  copy_bit_fields(route, wide);
  route_members(out, route, wide);
  out(static_cast<uint8_t>(route.passive | route.local << 1 | route.has_client_id << 2 |
                           route.has_peer_id << 3 | route.client_owes_drep << 4 | route.peer_owes_drep << 5 |
                           route.orphan << 6 | route.superseded << 7),
      bool{route.half_open});
}

BrokenRule decode(Decoder in, Route& route) {
  uint8_t flags = 0;
  Widened wide;
  route_members(in, route, wide);
  copy_bit_fields(wide, route);
  in(flags);
  bool half_open = route.state == RouteState::ReqReceived || route.state == RouteState::RepSent ||
                   route.state == RouteState::SidrReceived;
  if (in.version() >= 2) in(half_open);
  route.half_open = half_open;
  const auto flag = [flags](int bit) { return (flags >> bit & 1) != 0; };
  route.passive = flag(0);
  route.local = flag(1);
  route.has_client_id = flag(2);
  route.has_peer_id = flag(3);
  route.client_owes_drep = flag(4);
  route.peer_owes_drep = flag(5);
  route.orphan = flag(6);
  route.superseded = flag(7);
  if (!in.is_complete()) return kUndecodable;
  if (wide.state > RouteState::SidrReceived || route.path.roce > RoceVersion::V2 || wide.max_retries > 15)
    return "its state, RoCE version or retry count is out of range";
  // Times are subtracted from each other later.
  return std::min({route.created, route.state_since, route.deadline}) >= Instant{}
             ? kSound
             : "one of its times is out of range";
}

}  // namespace madmux
