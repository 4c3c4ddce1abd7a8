#include "src/core/programs/rules.hpp"

#include <infiniband/verbs.h>

namespace madmux::cm {

Status check_params(const Endpoint& end, const Traits& traits, const ConnParams& params) {
  constexpr uint32_t kLargestQpn = 0xffffff;
  if (!params.fits(traits.room_for(end))) return MADMUX_E_TOO_LONG;
  return params.qp_num > kLargestQpn ? MADMUX_E_INVALID : 0;
}

Status check_rejection(const Endpoint& end, const Traits& traits, const RejectParams& params) {
  if (params.info_len > sizeof params.info || !params.fits(traits.reject_room)) return MADMUX_E_TOO_LONG;
  // A peer looks up a REJ for timeout by the GUID in it, which could name anybody's connection.
  const bool is_unfit =
      end.is_sidr() ? params.reason > UINT8_MAX : params.reason == uint16_t(RejectReason::Timeout);
  return is_unfit ? MADMUX_E_INVALID : 0;
}

// By the service ID, so that naming one directly is no way around the rule.
bool may_name(const Credentials& who, bool without_privilege, uint64_t service_id) {
  const bool is_low = port_space_of(service_id) && (service_id & 0xffff) < who.low_ports.end;
  return !is_low || (!without_privilege && (who.uid == 0 || who.low_ports.has_capability));
}

uint32_t qkey_of(const Endpoint& end, const PortInfo& port) {
  const GidEntry* entry = end.port_space == MADMUX_PS_IPOIB
                              ? port.entry_for(end.local.gid, RoceVersion::Any, end.local.scope)
                              : nullptr;
  return entry && entry->qkey != 0 ? entry->qkey : kRdmaCmQkey;
}

Status fill_local_qp_attr(const Endpoint& end, const Traits& traits, const PortInfo& port, uint32_t qp_state,
                          madmux_qp_attr& attr) {
  if (qp_state != MADMUX_QPS_INIT && !end.is_sidr()) return MADMUX_E_STATE;
  attr.qp_state = static_cast<uint8_t>(qp_state);
  attr.mask = IBV_QP_STATE | (qp_state == MADMUX_QPS_RTS ? IBV_QP_SQ_PSN : 0);
  if (qp_state != MADMUX_QPS_INIT) return 0;
  attr.mask |= IBV_QP_PORT | (traits.has_pkeys ? IBV_QP_PKEY_INDEX : 0) |
               (end.is_sidr() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  attr.port_num = port.number;
  attr.pkey_index = end.path.pkey_index;
  attr.qkey = end.is_sidr() ? qkey_of(end, port) : 0;
  return 0;
}

}  // namespace madmux::cm
