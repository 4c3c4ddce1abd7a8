// Work requests and their completions.

#include "adapter.h"

struct work_completion {
  struct list_head entry;
  struct ib_wc wc;
};

struct receive {
  struct list_head entry;
  u64 wr_id;
  int count;
  struct ib_sge pieces[SGES];
};

static void complete_on(struct ib_cq* queue, const struct ib_wc* wc) {
  struct lab_cq* cq = container_of(queue, struct lab_cq, cq);
  struct work_completion* done = kmalloc(sizeof *done, GFP_ATOMIC);
  if (WARN_ON(!done)) return;
  done->wc = *wc;
  list_add_tail(&done->entry, &cq->completions);
  cq->is_due |= cq->is_armed;
  cq->is_armed = false;
  if (cq->is_due) wake_link();
}

// Key 0 is the kernel's, whose addresses are its own.
static bool copy_piece(const struct ib_sge* piece, void* bytes, u32 size, bool to_memory) {
  const struct lab_mr* mr;
  void* address = (void*)(uintptr_t)piece->addr;
  if (piece->lkey == 0) return memcpy(to_memory ? address : bytes, to_memory ? bytes : address, size);
  list_for_each_entry(mr, &all_mrs, entry) {
    if (mr->mr.lkey != piece->lkey) continue;
    const struct sg_table* pages = &mr->memory->sgt_append.sgt;
    const off_t skip = (off_t)(piece->addr - mr->start) + ib_umem_offset(mr->memory);
    return sg_copy_buffer(pages->sgl, pages->orig_nents, bytes, size, skip, !to_memory) == size;
  }
  return false;
}

static bool copy_data(const struct ib_sge* pieces, int count, void* bytes, u32 size, bool to_memory) {
  for (int i = 0; i < count && size > 0; ++i) {
    const u32 part = min(size, pieces[i].length);
    if (!copy_piece(&pieces[i], bytes, part, to_memory)) return false;
    bytes += part;
    size -= part;
  }
  return size == 0;
}

static void finish_receive(struct lab_qp* qp, struct ib_wc* wc) {
  struct receive* first = list_first_entry(&qp->receives, struct receive, entry);
  wc->wr_id = first->wr_id;
  wc->qp = &qp->qp;
  wc->opcode = IB_WC_RECV;
  complete_on(qp->qp.recv_cq, wc);
  list_del(&first->entry);
  kfree(first);
}

static int index_of_pkey(u16 pkey) {
  for (int i = 0; i < PKEYS; ++i) {
    if ((pkey_table[i] | 0x8000) == (pkey | 0x8000) && (pkey_table[i] | pkey) & 0x8000) return i;
  }
  return -1;
}

static void receive_packet(struct lab_qp* qp, struct packet* packet) {
  const struct receive* first = list_first_entry(&qp->receives, struct receive, entry);
  const u32 grh_size = packet->is_datagram ? sizeof packet->grh : 0, size = grh_size + packet->length;
  const bool fits = copy_data(first->pieces, first->count, packet->data - grh_size, size, true);
  finish_receive(qp, &(struct ib_wc){.status = fits ? IB_WC_SUCCESS : IB_WC_LOC_LEN_ERR,
                                     .byte_len = size,
                                     .src_qp = packet->source_qp,
                                     .slid = packet->slid,
                                     .ex.imm_data = packet->immediate,
                                     .wc_flags = (packet->has_grh ? IB_WC_GRH : 0) |
                                                 (packet->has_immediate ? IB_WC_WITH_IMM : 0),
                                     .pkey_index = index_of_pkey(packet->pkey),
                                     .sl = packet->sl,
                                     .port_num = 1});
}

void review_qp(struct lab_qp* qp) {
  struct ib_qp_attr* attr = &qp->attr;
  while (!list_empty(&qp->receives) && (attr->qp_state == IB_QPS_ERR || attr->qp_state == IB_QPS_RESET))
    finish_receive(qp, &(struct ib_wc){.status = IB_WC_WR_FLUSH_ERR});
  while (!list_empty(&qp->receives) && !skb_queue_empty(&qp->early) && attr->qp_state >= IB_QPS_RTR) {
    struct sk_buff* buffer = __skb_dequeue(&qp->early);
    struct packet* packet = (struct packet*)buffer->data;
    if (packet->slid == rdma_ah_get_dlid(&attr->ah_attr) && packet->source_qp == attr->dest_qp_num &&
        packet->psn == (attr->rq_psn & PSN_MASK)) {
      ++attr->rq_psn;
      receive_packet(qp, packet);
    }
    dev_consume_skb_any(buffer);
  }
}

static bool is_for(const struct lab_qp* qp, const struct packet* packet) {
  const struct lab_group* group;
  const int partition = index_of_pkey(packet->pkey);
  if (packet->is_datagram == (qp->qp.qp_type == IB_QPT_RC) || partition < 0 ||
      (qp->qp.qp_type != IB_QPT_GSI && partition != qp->attr.pkey_index))
    return false;
  list_for_each_entry(group, &qp->groups, entry) {
    if (packet->dlid == group->lid && memcmp(&packet->grh.dgid, &group->gid, sizeof group->gid) == 0)
      return packet->destination_qp == IB_MULTICAST_QPN;
  }
  return packet->dlid == own_lid() && packet->destination_qp == qp->qp.qp_num;
}

void deliver(struct sk_buff* buffer) {
  struct packet* packet = (struct packet*)buffer->data;
  struct lab_qp* qp;
  unsigned long flags;
  spin_lock_irqsave(&adapter_lock, flags);
  list_for_each_entry(qp, &all_qps, entry) {
    if (!is_for(qp, packet)) continue;
    if (!packet->is_datagram) {
      __skb_queue_tail(&qp->early, skb_get(buffer));
      review_qp(qp);
    } else if (packet->qkey == qp->attr.qkey && qp->attr.qp_state >= IB_QPS_RTR &&
               !list_empty(&qp->receives)) {
      receive_packet(qp, packet);
    }
  }
  spin_unlock_irqrestore(&adapter_lock, flags);
}

void notify_consumers(void) {
  struct lab_cq* cq;
  unsigned long flags;
  spin_lock_irqsave(&adapter_lock, flags);
  list_for_each_entry(cq, &all_cqs, entry) {
    if (cq->is_due && cq->cq.comp_handler) cq->cq.comp_handler(&cq->cq, cq->cq.cq_context);
    cq->is_due = false;
  }
  spin_unlock_irqrestore(&adapter_lock, flags);
}

static struct packet header_for(struct lab_qp* qp, const struct ib_send_wr* wr) {
  enum { OWN_QKEY = 1U << 31, IBA_TRANSPORT = 0x1b };
  struct packet header = {.is_datagram = qp->qp.qp_type != IB_QPT_RC,
                          .has_immediate = wr->opcode == IB_WR_SEND_WITH_IMM,
                          .immediate = wr->ex.imm_data,
                          .slid = own_lid(),
                          .pkey = pkey_table[qp->attr.pkey_index % PKEYS],
                          .source_qp = qp->qp.qp_num,
                          .destination_qp = qp->attr.dest_qp_num,
                          .psn = qp->attr.sq_psn++ & PSN_MASK};
  const struct rdma_ah_attr* way = &qp->attr.ah_attr;
  if (header.is_datagram) {
    way = &container_of(ud_wr(wr)->ah, struct lab_ah, ah)->attr;
    header.destination_qp = ud_wr(wr)->remote_qpn;
    header.qkey = ud_wr(wr)->remote_qkey & OWN_QKEY ? qp->attr.qkey : ud_wr(wr)->remote_qkey;
    if (qp->qp.qp_type == IB_QPT_GSI) header.pkey = pkey_table[ud_wr(wr)->pkey_index % PKEYS];
  }
  header.dlid = rdma_ah_get_dlid(way);
  header.sl = way->sl;
  header.has_grh = way->ah_flags & IB_AH_GRH;
  if (header.has_grh) {
    header.grh.version_tclass_flow =
        cpu_to_be32(6 << 28 | way->grh.traffic_class << 20 | way->grh.flow_label);
    header.grh.next_hdr = IBA_TRANSPORT;
    header.grh.hop_limit = way->grh.hop_limit;
    header.grh.sgid = gid_at(own_lid());
    header.grh.dgid = way->grh.dgid;
  }
  return header;
}

static enum ib_wc_status send_one(struct lab_qp* qp, const struct ib_send_wr* wr) {
  if (qp->attr.qp_state != IB_QPS_RTS) return IB_WC_WR_FLUSH_ERR;
  if (wr->opcode != IB_WR_SEND && wr->opcode != IB_WR_SEND_WITH_IMM) return IB_WC_LOC_QP_OP_ERR;
  u64 length = 0;
  for (int i = 0; i < wr->num_sge; ++i) length += wr->sg_list[i].length;
  if (length > MTU_BYTES) return IB_WC_LOC_LEN_ERR;
  struct packet header = header_for(qp, wr);
  header.length = length;
  struct sk_buff* buffer = new_packet(&header);
  if (!buffer) return IB_WC_GENERAL_ERR;
  const bool is_read = copy_data(wr->sg_list, wr->num_sge, buffer->data + sizeof header, length, false);
  is_read ? send_packet(buffer) : dev_kfree_skb_any(buffer);
  return is_read ? IB_WC_SUCCESS : IB_WC_LOC_PROT_ERR;
}

static int post_send(struct ib_qp* queue, const struct ib_send_wr* wr,
                     const struct ib_send_wr** bad __maybe_unused) {
  struct lab_qp* qp = container_of(queue, struct lab_qp, qp);
  unsigned long flags;
  spin_lock_irqsave(&adapter_lock, flags);
  for (; wr; wr = wr->next) {
    const struct ib_wc wc = {
        .wr_id = wr->wr_id, .status = send_one(qp, wr), .opcode = IB_WC_SEND, .qp = queue};
    if (wc.status != IB_WC_SUCCESS || qp->signals_all || wr->send_flags & IB_SEND_SIGNALED)
      complete_on(queue->send_cq, &wc);
  }
  spin_unlock_irqrestore(&adapter_lock, flags);
  return 0;
}

static int post_receive(struct ib_qp* queue, const struct ib_recv_wr* wr, const struct ib_recv_wr** bad) {
  struct lab_qp* qp = container_of(queue, struct lab_qp, qp);
  unsigned long flags;
  spin_lock_irqsave(&adapter_lock, flags);
  for (struct receive* posted; wr && wr->num_sge <= SGES && (posted = kmalloc(sizeof *posted, GFP_ATOMIC));
       wr = wr->next) {
    posted->wr_id = wr->wr_id;
    posted->count = wr->num_sge;
    memcpy(posted->pieces, wr->sg_list, wr->num_sge * sizeof *wr->sg_list);
    list_add_tail(&posted->entry, &qp->receives);
  }
  review_qp(qp);
  spin_unlock_irqrestore(&adapter_lock, flags);
  if (wr) *bad = wr;
  return wr ? -EINVAL : 0;
}

static int poll_cq(struct ib_cq* queue, int most, struct ib_wc* wcs) {
  struct lab_cq* cq = container_of(queue, struct lab_cq, cq);
  unsigned long flags;
  int count = 0;
  spin_lock_irqsave(&adapter_lock, flags);
  for (; count < most && !list_empty(&cq->completions); ++count) {
    struct work_completion* first = list_first_entry(&cq->completions, struct work_completion, entry);
    wcs[count] = first->wc;
    list_del(&first->entry);
    kfree(first);
  }
  spin_unlock_irqrestore(&adapter_lock, flags);
  return count;
}

static int arm_cq(struct ib_cq* queue, enum ib_cq_notify_flags wanted) {
  struct lab_cq* cq = container_of(queue, struct lab_cq, cq);
  unsigned long flags;
  spin_lock_irqsave(&adapter_lock, flags);
  cq->is_armed = true;
  const bool has_missed = wanted & IB_CQ_REPORT_MISSED_EVENTS && !list_empty(&cq->completions);
  spin_unlock_irqrestore(&adapter_lock, flags);
  return has_missed;
}

static int create_cq(struct ib_cq* queue, const struct ib_cq_init_attr* attr, CQ_REQUEST) {
  struct lab_cq* cq = container_of(queue, struct lab_cq, cq);
  queue->cqe = (int)attr->cqe;
  INIT_LIST_HEAD(&cq->completions);
  enlist(&cq->entry, &all_cqs);
  return 0;
}

static int destroy_cq(struct ib_cq* queue, struct ib_udata* udata __maybe_unused) {
  delist(&container_of(queue, struct lab_cq, cq)->entry);
  for (struct ib_wc unused; poll_cq(queue, 1, &unused) > 0;) continue;
  return 0;
}

// No completion may name a QP that has gone.
void forget_completions(struct ib_cq* queue, const struct ib_qp* qp) {
  struct work_completion *done, *next;
  list_for_each_entry_safe(done, next, &container_of(queue, struct lab_cq, cq)->completions, entry) {
    if (done->wc.qp != qp) continue;
    list_del(&done->entry);
    kfree(done);
  }
}

const struct ib_device_ops queue_ops = {
    .post_send = post_send,
    .post_recv = post_receive,
    .poll_cq = poll_cq,
    .req_notify_cq = arm_cq,
    .create_cq = create_cq,
    .destroy_cq = destroy_cq,
    INIT_RDMA_OBJ_SIZE(ib_cq, lab_cq, cq),
};
