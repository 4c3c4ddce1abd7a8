#include "src/core/handshake/qp_attr.hpp"

#include <infiniband/verbs.h>

#include "src/core/handshake/messages.hpp"
#include "src/core/programs/rules.hpp"
#include "src/core/programs/views.hpp"

namespace madmux::cm {
namespace {

// IBV_ACCESS_FLUSH_GLOBAL and IBV_ACCESS_FLUSH_PERSISTENT, which rdma-core 44 does not have yet.
constexpr uint32_t kFlushAccess = 1 << 8 | 1 << 9;

struct ReadDepths {
  uint8_t served, outstanding;
};

// The REP has the last word on both.
ReadDepths read_depths(const Connection& connection) {
  const bool replied = connection.has_reply();
  const Mad& mad = replied ? connection.reply : connection.request;
  const uint8_t resources = mad.get8(replied ? rep::responder_resources : req::responder_resources);
  const uint8_t depth = mad.get8(replied ? rep::initiator_depth : req::initiator_depth);
  const bool is_own_message = replied == connection.end->passive;
  return is_own_message ? ReadDepths{resources, depth} : ReadDepths{depth, resources};
}

void add_to_init(const Connection& connection, const PortInfo& port, madmux_qp_attr& attr) {
  if (connection.end->is_sidr()) {
    if (connection.has_reply()) attr.qkey = connection.reply.get32(sidr_rep::qkey);
  } else if (kind_of(connection.request)) {
    attr.qp_access_flags =
        IBV_ACCESS_REMOTE_WRITE |
        (read_depths(connection).served ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC : 0);
    if (read_depths(connection).served && port.can_flush) attr.qp_access_flags |= kFlushAccess;
  }
}

void fill_ready_to_receive(const Connection& connection, const PortInfo& port, uint32_t psn,
                           madmux_qp_attr& attr) {
  attr.mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  attr.ah_attr = view_address_handle(*connection.end, port);
  attr.path_mtu = connection.end->path.mtu;
  attr.dest_qp_num = connection.peer_qp().qpn;
  attr.rq_psn = psn;
  if (connection.end->qp_type != MADMUX_QP_RC && connection.end->qp_type != MADMUX_QP_XRC_RECV) return;
  attr.mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  attr.max_dest_rd_atomic = read_depths(connection).served;
}

void fill_ready_to_send(const Connection& connection, madmux_qp_attr& attr) {
  const Mad &request = connection.request, &reply = connection.reply;
  attr.mask |= IBV_QP_SQ_PSN;
  attr.sq_psn = connection.end->passive ? request.get32(req::psn) : reply.get32(rep::psn);
  if (connection.end->qp_type == MADMUX_QP_UC) return;
  attr.mask |= IBV_QP_TIMEOUT;
  const uint8_t chosen = connection.end->options.ack_timeout;
  attr.timeout = chosen == Options::kFromPath ? request.get8(req::ack_timeout) : chosen;
  if (connection.end->qp_type == MADMUX_QP_XRC_RECV) return;
  attr.mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  attr.retry_cnt = request.get8(req::retry_count);
  attr.rnr_retry =
      connection.end->passive ? request.get8(req::rnr_retry_count) : reply.get8(rep::rnr_retry_count);
  attr.max_rd_atomic = read_depths(connection).outstanding;
}

}  // namespace

Status fill_qp_attr(const Connection& connection, const PortInfo& port, uint32_t psn, uint32_t qp_state,
                    madmux_qp_attr& attr) {
  const Endpoint& end = *connection.end;
  if (qp_state == MADMUX_QPS_INIT || end.is_sidr() || (!end.passive && !connection.has_reply())) {
    const Status status = fill_local_qp_attr(end, ib_traits(end), port, qp_state, attr);
    if (qp_state == MADMUX_QPS_INIT) add_to_init(connection, port, attr);
    return status;
  }
  // While its address is away, the entry's index would be a guess.
  if (qp_state == MADMUX_QPS_RTR && !port.simulated && !end.entry_on(port)) return MADMUX_E_NO_ADDRESS;
  attr.mask = IBV_QP_STATE;
  attr.qp_state = static_cast<uint8_t>(qp_state);
  if (qp_state == MADMUX_QPS_RTR) {
    fill_ready_to_receive(connection, port, psn, attr);
  } else {
    fill_ready_to_send(connection, attr);
  }
  return 0;
}

}  // namespace madmux::cm
