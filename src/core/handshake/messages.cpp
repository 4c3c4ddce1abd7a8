#include "src/core/handshake/messages.hpp"

#include "src/core/programs/rules.hpp"

namespace madmux::cm {
namespace {

constexpr uint8_t kMostQpRetries = 7;
constexpr uint8_t kMraServiceTimeout = 24;  // 68 s, as Linux's RDMA CM asks for
constexpr uint8_t kTargetAckDelay = 15;     // 134 ms, as in Soft-RoCE; only libibverbs can ask an adapter
constexpr uint16_t kPermissiveLid = 0xffff;

Area callers_area(const Endpoint& endpoint, Kind kind) {
  const Area whole = private_data_of(kind);
  if (!is_request(kind) || !has_ip_header(endpoint)) return whole;
  return {static_cast<uint8_t>(whole.offset + IpHeader::kSize),
          static_cast<uint8_t>(whole.size - IpHeader::kSize)};
}

// The exponent nearest to a round trip plus the time that an adapter takes to acknowledge.
int ack_timeout_for(const madmux_path& path) {
  const int round_trip = path.packet_lifetime + 1;
  const bool alike = std::abs(round_trip - kTargetAckDelay) <= 1;
  return std::min(31, std::max<int>(round_trip, kTargetAckDelay) + (alike ? 1 : 0));
}

void write_path(Mad& mad, const madmux_path& path) {
  const bool routed = path.hop_limit > 1;
  mad.set(req::pkey, path.pkey);
  mad.set(req::mtu, path.mtu);
  mad.set(req::local_lid, routed ? kPermissiveLid : path.slid);
  mad.set(req::remote_lid, routed ? kPermissiveLid : path.dlid);
  mad.set(req::local_gid, Gid::from_bytes(path.sgid.raw));
  mad.set(req::remote_gid, Gid::from_bytes(path.dgid.raw));
  mad.set(req::flow_label, path.flow_label);
  mad.set(req::rate, path.rate);
  mad.set(req::traffic_class, path.traffic_class);
  mad.set(req::hop_limit, path.hop_limit);
  mad.set(req::service_level, path.sl);
  mad.set(req::subnet_local, !routed);
  mad.set(req::ack_timeout, ack_timeout_for(path));
}

void write_req(Mad& mad, const Endpoint& endpoint, const madmux_conn_params& params, const Stamp& stamp) {
  const bool xrc = endpoint.qp_type == MADMUX_QP_XRC_SEND || endpoint.qp_type == MADMUX_QP_XRC_RECV;
  const uint8_t plain_transport = endpoint.qp_type == MADMUX_QP_UC ? req::kUcTransport : req::kRcTransport;
  mad.set(header::attribute_modifier, params.ece_options);
  mad.set(req::vendor_id, params.ece_vendor_id);
  mad.set(req::ca_guid, stamp.ca_guid);
  mad.set(req::qpn, params.qp_num);
  mad.set(req::initiator_depth, params.initiator_depth);
  mad.set(req::remote_cm_timeout, peers_timeout(endpoint));
  mad.set(req::local_cm_timeout, peers_timeout(endpoint));
  mad.set(req::max_cm_retries, endpoint.options.cm_retries);
  mad.set(req::transport, xrc ? req::kExtendedTransport : plain_transport);
  mad.set(req::extended_transport, xrc ? req::kXrcExtension : 0);
  mad.set(req::flow_control, params.flow_control != 0);
  mad.set(req::psn, stamp.psn);
  mad.set(req::retry_count, std::min(params.retry_count, kMostQpRetries));
  if (!xrc) {  // an XRC initiator only sends
    mad.set(req::responder_resources, params.responder_resources);
    mad.set(req::rnr_retry_count, std::min(params.rnr_retry_count, kMostQpRetries));
    mad.set(req::srq, params.srq != 0);
  }
  write_path(mad, endpoint.path);
}

Mad make_sidr_reply(const Connection& connection, const madmux_conn_params& params) {
  Mad mad = make_message(Kind::SidrRep, connection.request.get(header::tid), connection.peer_comm_id);
  mad.set(sidr_rep::qpn, params.qp_num);
  mad.set(sidr_rep::service_id, connection.end->service_id);
  mad.set(sidr_rep::qkey, params.qkey);
  mad.set(sidr_rep::vendor_id_low, params.ece_vendor_id);
  mad.set(sidr_rep::vendor_id_high, params.ece_vendor_id >> 8);
  return mad;
}

Mad make_rep(const Connection& connection, const madmux_conn_params& params, const Stamp& stamp) {
  const bool xrc = connection.end->qp_type == MADMUX_QP_XRC_RECV;
  Mad mad = make_message(Kind::Rep, connection.request.get(header::tid), connection.comm_id,
                         connection.peer_comm_id);
  mad.set(xrc ? rep::xrc_qpn : rep::qpn, params.qp_num);
  mad.set(rep::psn, stamp.psn);
  mad.set(rep::responder_resources, params.responder_resources);
  mad.set(rep::initiator_depth, xrc ? 0 : params.initiator_depth);
  mad.set(rep::target_ack_delay, kTargetAckDelay);
  mad.set(rep::flow_control, !xrc && params.flow_control != 0);
  mad.set(rep::rnr_retry_count, std::min(params.rnr_retry_count, kMostQpRetries));
  mad.set(rep::srq, xrc || params.srq != 0);
  mad.set(rep::ca_guid, stamp.ca_guid);
  mad.set(rep::vendor_id_high, params.ece_vendor_id >> 16);
  mad.set(rep::vendor_id_middle, params.ece_vendor_id >> 8);
  mad.set(rep::vendor_id_low, params.ece_vendor_id);
  return mad;
}

}  // namespace

Mad make_request(const Endpoint& endpoint, const madmux_conn_params& params, const Stamp& stamp) {
  const Kind kind = endpoint.is_sidr() ? Kind::SidrReq : Kind::Req;
  Mad mad = make_message(kind, 0, 0);
  mad.set(req::service_id, endpoint.service_id);
  if (endpoint.is_sidr()) {
    mad.set(sidr_req::pkey, endpoint.path.pkey);
  } else {
    write_req(mad, endpoint, params, stamp);
  }
  if (has_ip_header(endpoint))
    write_ip_header(mad, {endpoint.local.gid, endpoint.remote.gid, endpoint.local.port});
  mad.set(callers_area(endpoint, kind), {params.private_data, params.private_data_len});
  return mad;
}

Mad make_reply(const Connection& connection, const madmux_conn_params& params, const Stamp& stamp) {
  Mad mad =
      connection.end->is_sidr() ? make_sidr_reply(connection, params) : make_rep(connection, params, stamp);
  mad.set(header::attribute_modifier, params.ece_options);
  mad.set(private_data_of(connection.end->is_sidr() ? Kind::SidrRep : Kind::Rep),
          {params.private_data, params.private_data_len});
  return mad;
}

Mad make_rejection(const Connection& connection, const madmux_reject_params& params) {
  const uint64_t tid = connection.request.get(header::tid);
  const std::span info(params.info, params.info_len), data(params.private_data, params.private_data_len);
  if (connection.end->is_sidr()) {
    const auto status = params.reason == 0 ? SidrStatus::Rejected : static_cast<SidrStatus>(params.reason);
    Mad mad = make_sidr_refusal(tid, connection.peer_comm_id, connection.end->service_id, status);
    mad.set(sidr_rep::info_length, info.size());
    mad.set(sidr_rep::info, info);
    mad.set(private_data_of(Kind::SidrRep), data);
    return mad;
  }
  const Answered answered = connection.state == State::Requested   ? Answered::Req
                            : connection.state == State::Responded ? Answered::Rep
                                                                   : Answered::Other;
  const auto reason =
      params.reason == 0 ? RejectReason::ConsumerDefined : static_cast<RejectReason>(params.reason);
  Mad mad = make_rej(tid, connection.comm_id, connection.peer_comm_id, answered, reason);
  mad.set(rej::info_length, info.size());
  mad.set(rej::info, info);
  mad.set(private_data_of(Kind::Rej), data);
  return mad;
}

Mad make_mra(const Connection& connection) {
  Mad mad = make_message(Kind::Mra, connection.request.get(header::tid), connection.comm_id,
                         connection.peer_comm_id);
  mad.set(mra::answered, static_cast<uint8_t>(connection.end->passive ? Answered::Req : Answered::Rep));
  mad.set(mra::service_timeout, kMraServiceTimeout);
  return mad;
}

Mad make_rtu(const Connection& connection) {
  return make_message(Kind::Rtu, connection.request.get(header::tid), connection.comm_id,
                      connection.peer_comm_id);
}

PeerMessage read_peer_message(const Connection& connection, const Mad& mad) {
  PeerMessage message{};
  madmux_conn_params& params = message.params;
  const auto kind = kind_of(mad);
  if (!kind) return message;
  const auto data = mad.get(callers_area(*connection.end, *kind));
  params.private_data_len = static_cast<uint8_t>(data.size());
  std::copy(data.begin(), data.end(), params.private_data);
  params.qp_num = connection.sender_of(mad).qpn;
  if (kind != Kind::Rej) params.ece_options = mad.get32(header::attribute_modifier);
  if (kind == Kind::Req) {
    params.qkey = mad.get32(req::qkey);
    params.ece_vendor_id = mad.get32(req::vendor_id);
    params.responder_resources = mad.get8(req::initiator_depth);
    params.initiator_depth = mad.get8(req::responder_resources);
    params.flow_control = mad.get8(req::flow_control);
    params.retry_count = mad.get8(req::retry_count);
    params.rnr_retry_count = mad.get8(req::rnr_retry_count);
    params.srq = mad.get8(req::srq);
  } else if (kind == Kind::Rep) {
    params.qkey = mad.get32(rep::qkey);
    params.ece_vendor_id = mad.get32(rep::vendor_id_high) << 16 | mad.get32(rep::vendor_id_middle) << 8 |
                           mad.get32(rep::vendor_id_low);
    params.responder_resources = mad.get8(rep::initiator_depth);
    params.initiator_depth = mad.get8(rep::responder_resources);
    params.flow_control = mad.get8(rep::flow_control);
    params.rnr_retry_count = mad.get8(rep::rnr_retry_count);
    params.srq = mad.get8(rep::srq);
  } else if (kind == Kind::SidrRep) {
    params.qkey = mad.get32(sidr_rep::qkey);
    params.ece_vendor_id = mad.get32(sidr_rep::vendor_id_high) << 8 | mad.get32(sidr_rep::vendor_id_low);
  }
  if (const bool sidr = kind == Kind::SidrRep; sidr || kind == Kind::Rej) {
    message.info_length =
        std::min<uint8_t>(mad.get8(sidr ? sidr_rep::info_length : rej::info_length), message.info.size());
    std::copy_n(mad.get(sidr ? sidr_rep::info : rej::info).begin(), message.info_length,
                message.info.begin());
  }
  return message;
}

uint8_t passive_qp_type(const Mad& request) {
  if (kind_of(request) == Kind::SidrReq) return MADMUX_QP_UD;
  switch (request.get8(req::transport)) {
    case req::kRcTransport: return MADMUX_QP_RC;
    case req::kUcTransport: return MADMUX_QP_UC;
    case req::kExtendedTransport:
      return request.get(req::extended_transport) == req::kXrcExtension ? MADMUX_QP_XRC_RECV : 0;
    default: return 0;
  }
}

madmux_path passive_path(const Envelope& request, const PortInfo& port) {
  constexpr uint8_t kUsualHopLimit = 64;
  const bool ethernet = port.link_layer == LinkLayer::Ethernet;
  const Mad& mad = request.mad;
  madmux_path path{};
  std::ranges::copy(request.destination.bytes, path.sgid.raw);
  std::ranges::copy(request.source.bytes, path.dgid.raw);
  path.dlid = request.path.lid;
  path.pkey_index = request.path.pkey_index;
  path.slid = ethernet ? 0 : port.lid | request.path.path_bits;
  // As in Linux, the way back has the hop limit of this host's route, and a GRH if the request had one.
  path.hop_limit = ethernet ? request.path.hop_limit : request.path.global ? UINT8_MAX : 0;
  if (kind_of(mad) == Kind::SidrReq) {
    path.pkey = mad.get16(sidr_req::pkey);
    path.sl = request.path.service_level;
    path.traffic_class = request.path.traffic_class;
    if (ethernet && path.hop_limit == 0) path.hop_limit = kUsualHopLimit;
    return path;
  }
  if (const uint16_t named = mad.get16(req::remote_lid); !ethernet && named != kPermissiveLid)
    path.slid = named;
  path.flow_label = mad.get32(req::flow_label);
  path.pkey = mad.get16(req::pkey);
  path.sl = mad.get8(req::service_level);
  path.mtu = mad.get8(req::mtu);
  path.rate = mad.get8(req::rate);
  path.packet_lifetime = static_cast<uint8_t>(std::max(1, +mad.get8(req::ack_timeout)) - 1);
  if (ethernet && path.hop_limit == 0) path.hop_limit = mad.get8(req::hop_limit);
  path.traffic_class = mad.get8(req::traffic_class);
  return path;
}

}  // namespace madmux::cm
