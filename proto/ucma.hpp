#pragma once

// Linux's /dev/infiniband/rdma_cm, which the daemon uses and the preload imitates. Its structs and
// libmadmux's name these fields alike, so each function copies either way.

#include <cstdint>

#include "proto/cm.hpp"

namespace madmux {

constexpr uint32_t kRdmaCmQkey = 0x01234567;
// The REJs that it will send.
constexpr uint8_t kConsumerDefined = uint8_t(RejectReason::ConsumerDefined), kVendorOptionNotSupported = 35;

// Commands of Linux 6.18, which older headers lack.
constexpr uint32_t kResolveIbService = 23, kWriteCmEvent = 24;
constexpr uint32_t kQueryIbService = 3;  // an option of RDMA_USER_CM_CMD_QUERY

// librdmacm's enum rdma_cm_event_type, whose header cannot be included beside the kernel's.
enum class CmEventType : uint32_t {
  AddressResolved,
  AddressError,
  RouteResolved,
  RouteError,
  Request,
  Response,
  ConnectError,
  Unreachable,
  Rejected,
  Established,
  Disconnected,
  DeviceRemoval,
  MulticastJoin,
  MulticastError,
  AddressChange,
  TimewaitExit,
  AddressInfoResolved,
  AddressInfoError,
  User,
  Internal,
};

void copy_qp_options(const auto& from, auto& to) {
  to.responder_resources = from.responder_resources;
  to.initiator_depth = from.initiator_depth;
  to.flow_control = from.flow_control;
  to.retry_count = from.retry_count;
  to.rnr_retry_count = from.rnr_retry_count;
  to.srq = from.srq;
}

// The kernel has the GRH's fields in a struct of their own. All but the GID.
void copy_ah_attr(const auto& from, const auto& from_grh, auto& to, auto& to_grh) {
  to_grh.flow_label = from_grh.flow_label;
  to_grh.sgid_index = from_grh.sgid_index;
  to_grh.hop_limit = from_grh.hop_limit;
  to_grh.traffic_class = from_grh.traffic_class;
  to.dlid = from.dlid;
  to.sl = from.sl;
  to.src_path_bits = from.src_path_bits;
  to.static_rate = from.static_rate;
  to.is_global = from.is_global;
  to.port_num = from.port_num;
}

// All but the mask, the state and the address.
void copy_qp_attr(const auto& from, auto& to) {
  to.path_mtu = from.path_mtu;
  to.qkey = from.qkey;
  to.rq_psn = from.rq_psn;
  to.sq_psn = from.sq_psn;
  to.dest_qp_num = from.dest_qp_num;
  to.qp_access_flags = from.qp_access_flags;
  to.pkey_index = from.pkey_index;
  to.max_rd_atomic = from.max_rd_atomic;
  to.max_dest_rd_atomic = from.max_dest_rd_atomic;
  to.min_rnr_timer = from.min_rnr_timer;
  to.port_num = from.port_num;
  to.timeout = from.timeout;
  to.retry_cnt = from.retry_cnt;
  to.rnr_retry = from.rnr_retry;
}

}  // namespace madmux
