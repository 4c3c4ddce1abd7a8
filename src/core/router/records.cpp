#include "src/core/router/records.hpp"

namespace madmux {
namespace {

template <typename Io, typename L>
void lease_members(Io& io, L& lease) {
  io(lease.client, lease.user, lease.port, lease.gid, lease.registered);
}

template <typename Io, typename R>
void route_members(Io& io, R& route) {
  auto& path = route.path;
  io(route.peer_gid, path.lid, path.pkey_index, path.service_level, path.path_bits, path.roce, path.global);
  if (io.version() >= 2)
    io(path.traffic_class, path.hop_limit, path.flow_label, path.netdev, route.transport);
  io(route.service_id, route.tid, route.client_guid, route.peer_guid);
  io(route.created, route.state_since, route.deadline, route.lease);
  io(route.client_id, route.wire_id, route.peer_id, route.peer_alias, route.client_qpn, route.peer_qpn);
  io(route.state, route.retries, route.max_retries);
  io(route.remote_cm_timeout, route.local_cm_timeout, route.ack_timeout, route.mra_timeout);
}

}  // namespace

void encode(Encoder& out, const Lease& lease) { lease_members(out, lease); }

std::optional<Lease> decode_lease(Decoder in) {
  Lease lease;
  lease_members(in, lease);
  return in.is_complete() ? std::optional(lease) : std::nullopt;
}

void encode(Encoder& out, const Route& route) {
  route_members(out, route);
  out(static_cast<uint8_t>(route.passive | route.local << 1 | route.has_client_id << 2 |
                           route.has_peer_id << 3 | route.client_owes_drep << 4 | route.peer_owes_drep << 5 |
                           route.orphan << 6 | route.superseded << 7),
      bool{route.half_open});
}

std::optional<Route> decode_route(Decoder in) {
  Route route;
  uint8_t flags = 0;
  route_members(in, route);
  in(flags);
  bool half_open = route.state == RouteState::ReqReceived || route.state == RouteState::RepSent ||
                   route.state == RouteState::SidrReceived;
  if (in.version() >= 2) in(half_open);
  route.half_open = half_open;
  // Times are subtracted from each other later.
  const auto plausible = [](Instant time) { return time >= Instant{}; };
  if (!in.is_complete() || route.state > RouteState::SidrReceived || route.path.roce > RoceVersion::V2 ||
      route.max_retries > 15 || !plausible(route.created) || !plausible(route.state_since) ||
      !plausible(route.deadline)) {
    return std::nullopt;
  }
  const auto flag = [flags](int bit) { return (flags >> bit & 1) != 0; };
  route.passive = flag(0);
  route.local = flag(1);
  route.has_client_id = flag(2);
  route.has_peer_id = flag(3);
  route.client_owes_drep = flag(4);
  route.peer_owes_drep = flag(5);
  route.orphan = flag(6);
  route.superseded = flag(7);
  return route;
}

}  // namespace madmux
