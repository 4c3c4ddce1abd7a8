#include "src/core/kernel/parameters.hpp"

#include <infiniband/verbs.h>

#include <cerrno>

#include "proto/cm.hpp"

namespace madmux::kernel {
namespace {

constexpr uint8_t kNoListener = 8;

void fill_first_attr(const Connection& connection, const PortInfo& port, madmux_qp_attr& attr) {
  attr.port_num = port.number;
  attr.pkey_index = connection.end->path.pkey_index;
  attr.mask |= IBV_QP_PORT | (connection.is_iwarp ? 0 : IBV_QP_PKEY_INDEX);
  attr.mask |= connection.end->is_sidr() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  if (connection.end->is_sidr()) attr.qkey = connection.has_response ? connection.peer.qkey : kRdmaCmQkey;
}

}  // namespace

cm::Status check_params(const cm::Endpoint& end, bool is_iwarp, const madmux_conn_params& params) {
  constexpr uint32_t kLargestQpn = 0xffffff;
  const size_t for_sidr = end.passive ? MADMUX_SIDR_REP_PRIVATE_DATA : MADMUX_SIDR_REQ_PRIVATE_DATA;
  const size_t for_connection = end.passive ? MADMUX_REP_PRIVATE_DATA : MADMUX_REQ_PRIVATE_DATA;
  if (params.private_data_len > (is_iwarp        ? MADMUX_MAX_PRIVATE_DATA
                                 : end.is_sidr() ? for_sidr
                                                 : for_connection))
    return MADMUX_E_TOO_LONG;
  // The kernel would answer with its own Q_Key, and the peer's datagrams would be dropped.
  const bool has_other_qkey = end.is_sidr() && end.passive && params.qkey != 0 && params.qkey != kRdmaCmQkey;
  return params.qp_num > kLargestQpn || has_other_qkey ? MADMUX_E_INVALID : 0;
}

cm::Status fill_rejection(const cm::Endpoint& end, const madmux_reject_params& params, Command& command) {
  if (params.info_len > sizeof params.info ||
      params.private_data_len > (end.is_sidr() ? MADMUX_SIDR_REP_PRIVATE_DATA : MADMUX_REJ_PRIVATE_DATA))
    return MADMUX_E_TOO_LONG;
  if (end.is_sidr() ? params.reason > UINT8_MAX : params.reason == uint16_t(RejectReason::Timeout))
    return MADMUX_E_INVALID;
  // The kernel sends no other reasons. The peer must be refused all the same, and get the private data.
  command.reason = params.reason == kVendorOptionNotSupported ? kVendorOptionNotSupported : kConsumerDefined;
  command.params = {};
  command.params.private_data_len = params.private_data_len;
  std::copy_n(params.private_data, params.private_data_len, command.params.private_data);
  return 0;
}

madmux_conn_params padded(madmux_conn_params params, uint8_t size) {
  params.private_data_len = std::max(params.private_data_len, size);
  return params;
}

cm::Event failure_of(const Connection& connection, const CmEvent& event) {
  const auto rejection = [&](uint32_t reason) {
    const uint8_t size = connection.end->is_sidr() ? MADMUX_SIDR_REP_PRIVATE_DATA : MADMUX_REJ_PRIVATE_DATA;
    return cm::Event{MADMUX_EVENT_REJECTED, reason, cm::PeerMessage{padded(event.params, size), {}, 0}};
  };
  if (event.status >= 0) return rejection(event.status);
  // iWARP: TCP is refused where nothing listens, and a listener's refusal resets the connection.
  if (event.status == -ECONNREFUSED) return rejection(kNoListener);
  if (event.type == CmEventType::Rejected) return rejection(kConsumerDefined);
  return {MADMUX_EVENT_UNREACHABLE, static_cast<uint32_t>(-event.status)};
}

void take_facts(const Facts& facts, const PortInfo& port, cm::Resolution& way) {
  const auto& [init, rtr, rts] = facts.qp_attrs;
  way.local.port = facts.local.port;
  way.path = facts.path;
  way.path.pkey_index = init.pkey_index;
  if (port.is_iwarp) {  // whose GIDs are MACs
    std::ranges::copy(facts.local.gid.bytes, way.path.sgid.raw);
    std::ranges::copy(facts.remote.gid.bytes, way.path.dgid.raw);
  }
  if (port.link_layer == LinkLayer::InfiniBand) way.netdev = 0;
  const auto used = std::ranges::find(port.gids, rtr.ah_attr.sgid_index, &GidEntry::index);
  if (!(rtr.mask & IBV_QP_AV) || used == port.gids.end() || used->gid != way.source_gid()) return;
  way.roce = used->roce;
  way.netdev = used->netdev_index;
}

cm::Status fill_qp_attr(const Connection& connection, const PortInfo& port, uint32_t qp_state,
                        madmux_qp_attr& attr) {
  const cm::Endpoint& end = *connection.end;
  const bool knows_peer = end.passive || connection.state > cm::State::Connecting;
  if (end.is_sidr() || !knows_peer) {
    if (!end.is_sidr() && qp_state != MADMUX_QPS_INIT) return MADMUX_E_STATE;
    attr.mask = IBV_QP_STATE | (qp_state == MADMUX_QPS_RTS ? IBV_QP_SQ_PSN : 0);
    if (qp_state == MADMUX_QPS_INIT) fill_first_attr(connection, port, attr);
  } else if (connection.is_iwarp && connection.state != cm::State::Requested) {
    // The kernel has moved the QP, so this changes nothing.
    attr.mask = IBV_QP_PORT;
    attr.port_num = port.number;
  } else {
    attr = connection.qp_attrs.at(qp_state - MADMUX_QPS_INIT);
    if (attr.mask == 0) return MADMUX_E_STATE;
    if (end.passive && connection.state != cm::State::Requested) {
      attr.max_dest_rd_atomic =
          attr.mask & IBV_QP_MAX_DEST_RD_ATOMIC ? connection.own.responder_resources : 0;
      attr.max_rd_atomic = attr.mask & IBV_QP_MAX_QP_RD_ATOMIC ? connection.own.initiator_depth : 0;
    }
    if (attr.mask & IBV_QP_TIMEOUT && end.options.ack_timeout != cm::Options::kFromPath)
      attr.timeout = end.options.ack_timeout;
  }
  attr.qp_state = static_cast<uint8_t>(qp_state);
  return 0;
}

}  // namespace madmux::kernel
