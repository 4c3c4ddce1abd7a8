/* Applies libmadmux's QP attributes with libibverbs. It is all inline, so that the library itself does not
 * link libibverbs; a program that includes this does. */
#ifndef MADMUX_VERBS_H
#define MADMUX_VERBS_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <madmux/madmux.h>
#include <string.h>

static inline void madmux_to_ibv_ah_attr(const struct madmux_ah_attr* from, struct ibv_ah_attr* to) {
  memset(to, 0, sizeof *to);
  memcpy(to->grh.dgid.raw, from->dgid.raw, sizeof to->grh.dgid.raw);
  to->grh.flow_label = from->flow_label;
  to->grh.sgid_index = from->sgid_index;
  to->grh.hop_limit = from->hop_limit;
  to->grh.traffic_class = from->traffic_class;
  to->dlid = from->dlid;
  to->sl = from->sl;
  to->src_path_bits = from->src_path_bits;
  to->static_rate = from->static_rate;
  to->is_global = from->is_global;
  to->port_num = from->port_num;
}

/* Returns the mask for ibv_modify_qp(). */
static inline int madmux_to_ibv_qp_attr(const struct madmux_qp_attr* from, struct ibv_qp_attr* to) {
  memset(to, 0, sizeof *to);
  to->qp_state = (enum ibv_qp_state)from->qp_state;
  to->path_mtu = (enum ibv_mtu)from->path_mtu;
  to->qkey = from->qkey;
  to->rq_psn = from->rq_psn;
  to->sq_psn = from->sq_psn;
  to->dest_qp_num = from->dest_qp_num;
  to->qp_access_flags = from->qp_access_flags;
  madmux_to_ibv_ah_attr(&from->ah_attr, &to->ah_attr);
  to->pkey_index = from->pkey_index;
  to->max_rd_atomic = from->max_rd_atomic;
  to->max_dest_rd_atomic = from->max_dest_rd_atomic;
  to->min_rnr_timer = from->min_rnr_timer;
  to->port_num = from->port_num;
  to->timeout = from->timeout;
  to->retry_cnt = from->retry_cnt;
  to->rnr_retry = from->rnr_retry;
  return (int)from->mask;
}

/* Moves `qp` to one state. If libibverbs refuses, it gives MADMUX_E_SYSTEM and sets errno. */
static inline int madmux_modify_qp(madmux_context* context, madmux_id id, struct ibv_qp* qp,
                                   enum madmux_qp_state state) {
  struct madmux_qp_attr ours;
  struct ibv_qp_attr attr;
  int result = madmux_get_qp_attr(context, id, state, &ours);
  if (result != 0) return result;
  result = ibv_modify_qp(qp, &attr, madmux_to_ibv_qp_attr(&ours, &attr));
  if (result == 0) return 0;
  errno = result;
  return MADMUX_E_SYSTEM;
}

/* Moves `qp` through INIT and RTR to RTS: before madmux_accept(), or before madmux_establish().
 * Once the connection has named a QP, any other gives MADMUX_E_INVALID: the peer would never send to it. */
static inline int madmux_ready_qp(madmux_context* context, madmux_id id, struct ibv_qp* qp) {
  struct madmux_info info;
  int result = madmux_query(context, id, &info);
  if (result == 0 && info.qp_type != MADMUX_QP_UD && info.qp_num != 0 && info.qp_num != qp->qp_num)
    result = MADMUX_E_INVALID;
  if (result == 0) result = madmux_modify_qp(context, id, qp, MADMUX_QPS_INIT);
  if (result == 0) result = madmux_modify_qp(context, id, qp, MADMUX_QPS_RTR);
  if (result == 0) result = madmux_modify_qp(context, id, qp, MADMUX_QPS_RTS);
  return result;
}

#endif /* MADMUX_VERBS_H */
