#include "src/cm/views.hpp"

#include "src/cm/addressing.hpp"
#include "src/cm/messages.hpp"

namespace madmux::cm {
namespace {

// libibverbs' enum ibv_qp_attr_mask and enum ibv_access_flags, which the daemon does not include.
constexpr uint32_t kState = 1 << 0, kAccessFlags = 1 << 3, kPkeyIndex = 1 << 4, kPort = 1 << 5,
                   kQkey = 1 << 6, kAddressVector = 1 << 7, kPathMtu = 1 << 8, kTimeout = 1 << 9,
                   kRetryCount = 1 << 10, kRnrRetry = 1 << 11, kReceivePsn = 1 << 12,
                   kReadsOutstanding = 1 << 13, kMinRnrTimer = 1 << 15, kSendPsn = 1 << 16,
                   kReadsServed = 1 << 17, kDestinationQpn = 1 << 20;
constexpr uint32_t kRemoteWrite = 1 << 1, kRemoteRead = 1 << 2, kRemoteAtomic = 1 << 3;

uint8_t gid_index_of(const Endpoint& endpoint, const PortInfo& port) {
  const GidEntry* entry = find_gid_entry(port, Gid::from_bytes(endpoint.path.sgid.raw), endpoint.roce);
  return entry ? entry->index : 0;
}

madmux_ah_attr view_address_handle(const Endpoint& endpoint, const PortInfo& port) {
  const madmux_path& path = endpoint.path;
  madmux_ah_attr attr{};
  attr.dgid = path.dgid;
  attr.flow_label = path.flow_label;
  attr.dlid = path.dlid;
  attr.sgid_index = gid_index_of(endpoint, port);
  attr.hop_limit = path.hop_limit;
  attr.traffic_class = path.traffic_class;
  attr.sl = path.sl;
  attr.static_rate = path.rate;
  attr.is_global = port.link_layer == LinkLayer::Ethernet || path.hop_limit > 1;
  attr.port_num = port.number;
  return attr;
}

struct ReadDepths {
  uint8_t served, outstanding;
};

// The REP has the last word on both.
ReadDepths read_depths(const Endpoint& endpoint) {
  const bool replied = endpoint.has_reply();
  const Mad& mad = replied ? endpoint.reply : endpoint.request;
  const uint8_t resources = mad.get8(replied ? rep::responder_resources : req::responder_resources);
  const uint8_t depth = mad.get8(replied ? rep::initiator_depth : req::initiator_depth);
  const bool is_own_message = replied == endpoint.passive;
  return is_own_message ? ReadDepths{resources, depth} : ReadDepths{depth, resources};
}

void fill_init(const Endpoint& endpoint, const PortInfo& port, madmux_qp_attr& attr) {
  attr.mask |= kPkeyIndex | kPort | (endpoint.is_sidr() ? kQkey : kAccessFlags);
  attr.pkey_index = endpoint.path.pkey_index;
  attr.port_num = port.number;
  if (endpoint.is_sidr()) {
    attr.qkey = endpoint.has_reply() ? endpoint.reply.get32(sidr_rep::qkey) : kRdmaCmQkey;
  } else if (kind_of(endpoint.request)) {
    attr.qp_access_flags = kRemoteWrite | (read_depths(endpoint).served ? kRemoteRead | kRemoteAtomic : 0);
  }
}

void fill_ready_to_receive(const Endpoint& endpoint, const PortInfo& port, uint32_t psn,
                           madmux_qp_attr& attr) {
  attr.mask |= kAddressVector | kPathMtu | kDestinationQpn | kReceivePsn;
  attr.ah_attr = view_address_handle(endpoint, port);
  attr.path_mtu = endpoint.path.mtu;
  attr.dest_qp_num = peer_qp(endpoint).qpn;
  attr.rq_psn = psn;
  if (endpoint.qp_type != MADMUX_QP_RC && endpoint.qp_type != MADMUX_QP_XRC_RECV) return;
  attr.mask |= kReadsServed | kMinRnrTimer;
  attr.max_dest_rd_atomic = read_depths(endpoint).served;
}

void fill_ready_to_send(const Endpoint& endpoint, madmux_qp_attr& attr) {
  const Mad &request = endpoint.request, &reply = endpoint.reply;
  attr.mask |= kSendPsn;
  attr.sq_psn = endpoint.passive ? request.get32(req::psn) : reply.get32(rep::psn);
  if (endpoint.qp_type == MADMUX_QP_UC) return;
  attr.mask |= kTimeout;
  const uint8_t chosen = endpoint.options.ack_timeout;
  attr.timeout = chosen == Options::kFromPath ? request.get8(req::ack_timeout) : chosen;
  if (endpoint.qp_type == MADMUX_QP_XRC_RECV) return;
  attr.mask |= kRetryCount | kRnrRetry | kReadsOutstanding;
  attr.retry_cnt = request.get8(req::retry_count);
  attr.rnr_retry = endpoint.passive ? request.get8(req::rnr_retry_count) : reply.get8(rep::rnr_retry_count);
  attr.max_rd_atomic = read_depths(endpoint).outstanding;
}

void copy_additional_info(const Mad& mad, madmux_event& event) {
  const bool sidr = kind_of(mad) == Kind::SidrRep;
  if (!sidr && kind_of(mad) != Kind::Rej) return;
  const auto info = mad.get(sidr ? sidr_rep::info : rej::info);
  event.info_len =
      std::min<uint8_t>(mad.get8(sidr ? sidr_rep::info_length : rej::info_length), sizeof event.info);
  std::copy_n(info.begin(), event.info_len, event.info);
}

}  // namespace

madmux_port view_port(const PortInfo& port) {
  madmux_port view{};
  port.device.copy(view.device, sizeof view.device - 1);
  view.node_guid = port.node_guid;
  view.gid_count = static_cast<uint32_t>(port.gids.size());
  view.lid = port.lid;
  view.port_num = port.number;
  view.link_layer = port.link_layer == LinkLayer::Ethernet ? MADMUX_LINK_ETHERNET : MADMUX_LINK_INFINIBAND;
  view.usable = port.open;
  view.active = port.active;
  view.simulated = port.simulated;
  return view;
}

madmux_gid_entry view_gid_entry(const GidEntry& entry) {
  madmux_gid_entry view{};
  std::ranges::copy(entry.gid.bytes, view.gid.raw);
  entry.netdev.copy(view.netdev, sizeof view.netdev - 1);
  view.gid_index = entry.index;
  view.roce_version = entry.netdev.empty() ? 0 : static_cast<uint8_t>(entry.roce);
  return view;
}

madmux_info view_endpoint(const Endpoint& endpoint, const PortInfo* port) {
  madmux_info info{};
  if (port) {
    info.port = view_port(*port);
    info.gid_index = gid_index_of(endpoint, *port);
  }
  info.service_id = endpoint.service_id;
  info.peer_guid = peer_qp(endpoint).ca_guid;
  info.user_data = endpoint.options.user_data;
  info.session = endpoint.is_channel() ? endpoint.parent : 0;
  info.local = to_socket_address(endpoint.local);
  info.remote = to_socket_address(endpoint.remote);
  info.path = endpoint.path;
  info.peer = read_params(endpoint, endpoint.passive ? endpoint.request : endpoint.reply);
  info.qp_num = own_qp(endpoint).qpn;
  if (endpoint.role == Role::Session) info.channel_count = static_cast<uint32_t>(endpoint.children.size());
  info.port_space = endpoint.port_space;
  info.qp_type = endpoint.qp_type;
  info.kind = static_cast<uint8_t>(endpoint.role);
  info.state = static_cast<uint8_t>(endpoint.state);
  info.passive = endpoint.passive;
  return info;
}

madmux_event view_event(const Event& event, const Endpoint& endpoint, const PortInfo* port) {
  madmux_event view{};
  view.id = endpoint.id;
  view.user_data = endpoint.options.user_data;
  view.channel = event.channel;
  view.status = event.status;
  view.channel_index = event.channel_index;
  view.type = event.type;
  view.is_final = event.is_final;
  view.cause = event.cause;
  if (port) {
    port->device.copy(view.device, sizeof view.device - 1);
    view.port_num = port->number;
    if (endpoint.is_sidr()) view.ah_attr = view_address_handle(endpoint, *port);
  }
  const Envelope& message = event.message;
  if (event.type == MADMUX_EVENT_MAD) {
    std::ranges::copy(message.source.bytes, view.datagram.source.raw);
    std::ranges::copy(message.destination.bytes, view.datagram.destination.raw);
    std::ranges::copy(message.mad.bytes, view.datagram.mad);
    view.datagram.lid = message.path.lid;
    view.datagram.sl = message.path.service_level;
    return view;
  }
  if (event.type == MADMUX_EVENT_REQUEST) view.listener = endpoint.parent;
  view.conn = read_params(endpoint, message.mad);
  copy_additional_info(message.mad, view);
  return view;
}

Error view_qp_attr(const Endpoint& endpoint, const PortInfo* port, uint32_t psn, uint32_t qp_state,
                   madmux_qp_attr& attr) {
  if (qp_state < MADMUX_QPS_INIT || qp_state > MADMUX_QPS_RTS) return MADMUX_E_INVALID;
  const bool knows_peer = endpoint.is_sidr() || endpoint.passive || endpoint.has_reply();
  if (!port || endpoint.role == Role::Raw || (qp_state != MADMUX_QPS_INIT && !knows_peer))
    return MADMUX_E_STATE;
  attr.mask = kState;
  attr.qp_state = static_cast<uint8_t>(qp_state);
  if (qp_state == MADMUX_QPS_INIT) {
    fill_init(endpoint, *port, attr);
  } else if (endpoint.is_sidr()) {
    if (qp_state == MADMUX_QPS_RTS) attr.mask |= kSendPsn;
  } else if (qp_state == MADMUX_QPS_RTR) {
    fill_ready_to_receive(endpoint, *port, psn, attr);
  } else {
    fill_ready_to_send(endpoint, attr);
  }
  return 0;
}

}  // namespace madmux::cm
