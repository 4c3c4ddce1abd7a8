#include "src/core/kernel/parameters.hpp"

#include <infiniband/verbs.h>

#include <cerrno>

#include "proto/cm.hpp"

namespace madmux::kernel {

void fill_rejection(const RejectParams& params, Command& command) {
  // The kernel sends no other reasons. The peer must be refused all the same, and get the private data.
  command.reason = params.reason == kVendorOptionNotSupported ? kVendorOptionNotSupported : kConsumerDefined;
  command.params = {};
  std::array<uint8_t, UINT8_MAX + 1> data{};
  command.params.set_data(data.data(), params.copy_data(data));
}

ConnParams padded(ConnParams params, uint8_t size) {
  params.private_data_len = std::max(params.private_data_len, size);
  return params;
}

cm::Event failure_of(const CmEvent& event, uint8_t least_data) {
  const auto rejection = [&](uint32_t reason) {
    return cm::Event{MADMUX_EVENT_REJECTED, reason, cm::PeerMessage{padded(event.params, least_data), {}, 0}};
  };
  if (event.status >= 0) return rejection(event.status);
  // iWARP: TCP is refused where nothing listens, and a listener's refusal resets the connection.
  if (event.status == -ECONNREFUSED) return rejection(uint32_t(RejectReason::InvalidServiceId));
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
  if (connection.is_iwarp && connection.state != cm::State::Requested) {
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
