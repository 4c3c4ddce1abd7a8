// The device, its one port, and its QPs, address handles and memory regions.
//
//   insmod lab_adapter.ko host=1 cable=eth1

#include <linux/module.h>
#include <rdma/ib_mad.h>

#include "adapter.h"

static ushort host;
module_param(host, ushort, 0444);
static char* cable = "eth1";
module_param(cable, charp, 0444);

DEFINE_SPINLOCK(adapter_lock);
LIST_HEAD(all_cqs);
LIST_HEAD(all_qps);
LIST_HEAD(all_mrs);
const u16 pkey_table[PKEYS] = {IB_DEFAULT_PKEY_FULL, 0x8007, 0x8001};

static struct lab_device { struct ib_device device; } * adapter;
static atomic_t last_number = ATOMIC_INIT(0x10);  // of QPs and regions

u16 own_lid(void) { return FIRST_HOST_LID + host; }

union ib_gid gid_at(u16 lid) {
  return (union ib_gid){
      .global = {cpu_to_be64(SUBNET_PREFIX), cpu_to_be64(FIRST_GUID + lid - FIRST_HOST_LID)}};
}

void enlist(struct list_head* entry, struct list_head* list) {
  spin_lock_irq(&adapter_lock);
  list_add_tail(entry, list);
  spin_unlock_irq(&adapter_lock);
}

void delist(struct list_head* entry) {
  spin_lock_irq(&adapter_lock);
  list_del(entry);
  spin_unlock_irq(&adapter_lock);
}

// What a port is told when another subnet manager takes over. Its groups are then gone.
static int change_manager(const char* value __maybe_unused,
                          const struct kernel_param* unused __maybe_unused) {
  if (!adapter) return -ENODEV;
  ib_dispatch_event(&(struct ib_event){
      .device = &adapter->device, .element.port_num = 1, .event = IB_EVENT_CLIENT_REREGISTER});
  return 0;
}
module_param_call(change_manager, change_manager, NULL, NULL, 0200);

static int query_device(struct ib_device* device __maybe_unused, struct ib_device_attr* attr,
                        struct ib_udata* udata __maybe_unused) {
  enum { MANY = 16384, READS = 16 };
  *attr = (struct ib_device_attr){.max_mr_size = U32_MAX,
                                  .page_size_cap = PAGE_SIZE,
                                  .kernel_cap_flags = IBK_LOCAL_DMA_LKEY,
                                  .max_qp = MANY,
                                  .max_qp_wr = MANY,
                                  .max_send_sge = SGES,
                                  .max_recv_sge = SGES,
                                  .max_cq = MANY,
                                  .max_cqe = MANY,
                                  .max_qp_rd_atom = READS,
                                  .max_qp_init_rd_atom = READS,
                                  .max_pkeys = PKEYS,
                                  .local_ca_ack_delay = 15};
  return 0;
}

static int query_port(struct ib_device* device __maybe_unused, u32 port __maybe_unused,
                      struct ib_port_attr* attr) {
  *attr = (struct ib_port_attr){.subnet_prefix = SUBNET_PREFIX,
                                .state = IB_PORT_ACTIVE,
                                .max_mtu = IB_MTU_2048,
                                .active_mtu = IB_MTU_2048,
                                .phys_mtu = MTU_BYTES,
                                .gid_tbl_len = 1,
                                .max_msg_sz = MTU_BYTES,
                                .pkey_tbl_len = PKEYS,
                                .sm_lid = SM_LID,
                                .lid = own_lid(),
                                .active_width = IB_WIDTH_4X,
                                .active_speed = IB_SPEED_QDR,
                                .phys_state = IB_PORT_PHYS_STATE_LINK_UP};
  return 0;
}

// It has no QP0, since nothing has to set it up.
static int describe_port(struct ib_device* device __maybe_unused, u32 port __maybe_unused,
                         struct ib_port_immutable* facts) {
  *facts = (struct ib_port_immutable){.pkey_tbl_len = PKEYS,
                                      .gid_tbl_len = 1,
                                      .core_cap_flags = RDMA_CORE_PORT_IBA_IB & ~RDMA_CORE_CAP_IB_SMI,
                                      .max_mad_size = IB_MGMT_MAD_SIZE};
  return 0;
}

static int modify_port(struct ib_device* device __maybe_unused, u32 port __maybe_unused,
                       int mask __maybe_unused, struct ib_port_modify* change __maybe_unused) {
  return 0;
}

static int query_gid(struct ib_device* device __maybe_unused, u32 port __maybe_unused,
                     int index __maybe_unused, union ib_gid* gid) {
  *gid = gid_at(own_lid());
  return 0;
}

static int query_pkey(struct ib_device* device __maybe_unused, u32 port __maybe_unused, u16 index,
                      u16* pkey) {
  *pkey = pkey_table[index % PKEYS];
  return 0;
}

static int open_context(struct ib_ucontext* context __maybe_unused, struct ib_udata* udata __maybe_unused) {
  return 0;
}
static void close_context(struct ib_ucontext* context __maybe_unused) {}
static int keep_nothing_for_pd(struct ib_pd* pd __maybe_unused, struct ib_udata* udata __maybe_unused) {
  return 0;
}

static int create_ah(struct ib_ah* ah, struct rdma_ah_init_attr* init,
                     struct ib_udata* udata __maybe_unused) {
  container_of(ah, struct lab_ah, ah)->attr = *init->ah_attr;
  return 0;
}
static int query_ah(struct ib_ah* ah, struct rdma_ah_attr* attr) {
  *attr = container_of(ah, struct lab_ah, ah)->attr;
  return 0;
}
static int destroy_ah(struct ib_ah* ah __maybe_unused, u32 flags __maybe_unused) { return 0; }

static int create_qp(struct ib_qp* queue, struct ib_qp_init_attr* init,
                     struct ib_udata* udata __maybe_unused) {
  struct lab_qp* qp = container_of(queue, struct lab_qp, qp);
  if (init->qp_type != IB_QPT_GSI && init->qp_type != IB_QPT_UD && init->qp_type != IB_QPT_RC)
    return -EOPNOTSUPP;
  init->cap.max_inline_data = 0;
  queue->qp_num = init->qp_type == IB_QPT_GSI ? 1 : atomic_inc_return(&last_number);
  qp->signals_all = init->sq_sig_type == IB_SIGNAL_ALL_WR;
  INIT_LIST_HEAD(&qp->receives);
  INIT_LIST_HEAD(&qp->groups);
  __skb_queue_head_init(&qp->early);
  enlist(&qp->entry, &all_qps);
  return 0;
}

static int modify_qp(struct ib_qp* queue, struct ib_qp_attr* to, int mask,
                     struct ib_udata* udata __maybe_unused) {
  struct lab_qp* qp = container_of(queue, struct lab_qp, qp);
  struct ib_qp_attr* attr = &qp->attr;
  const enum ib_qp_state state = mask & IB_QP_STATE ? to->qp_state : attr->qp_state;
  if (!ib_modify_qp_is_ok(attr->qp_state, state, queue->qp_type, mask)) return -EINVAL;
  spin_lock_irq(&adapter_lock);
  attr->qp_state = state;
  if (mask & IB_QP_PKEY_INDEX) attr->pkey_index = to->pkey_index;
  if (mask & IB_QP_QKEY) attr->qkey = to->qkey;
  if (mask & IB_QP_AV) attr->ah_attr = to->ah_attr;
  if (mask & IB_QP_DEST_QPN) attr->dest_qp_num = to->dest_qp_num;
  if (mask & IB_QP_RQ_PSN) attr->rq_psn = to->rq_psn;
  if (mask & IB_QP_SQ_PSN) attr->sq_psn = to->sq_psn;
  review_qp(qp);
  spin_unlock_irq(&adapter_lock);
  return 0;
}

static int query_qp(struct ib_qp* queue, struct ib_qp_attr* attr, int mask __maybe_unused,
                    struct ib_qp_init_attr* init) {
  *attr = container_of(queue, struct lab_qp, qp)->attr;
  *init = (struct ib_qp_init_attr){.qp_type = queue->qp_type};
  return 0;
}

static int destroy_qp(struct ib_qp* queue, struct ib_udata* udata __maybe_unused) {
  struct lab_qp* qp = container_of(queue, struct lab_qp, qp);
  spin_lock_irq(&adapter_lock);
  list_del(&qp->entry);
  qp->attr.qp_state = IB_QPS_RESET;
  review_qp(qp);
  forget_completions(queue->send_cq, queue);
  forget_completions(queue->recv_cq, queue);
  spin_unlock_irq(&adapter_lock);
  __skb_queue_purge(&qp->early);
  return 0;
}

static int attach(struct ib_qp* queue, union ib_gid* gid, u16 lid) {
  struct lab_group* group = kmemdup(&(struct lab_group){.gid = *gid, .lid = lid}, sizeof *group, GFP_KERNEL);
  if (group) enlist(&group->entry, &container_of(queue, struct lab_qp, qp)->groups);
  return group ? 0 : -ENOMEM;
}

static int detach(struct ib_qp* queue, union ib_gid* gid, u16 lid) {
  struct lab_group* group;
  list_for_each_entry(group, &container_of(queue, struct lab_qp, qp)->groups, entry) {
    if (group->lid != lid || memcmp(&group->gid, gid, sizeof *gid) != 0) continue;
    delist(&group->entry);
    kfree(group);
    return 0;
  }
  return -EINVAL;
}

static struct ib_mr* register_memory(struct ib_pd* pd, u64 start, u64 length, u64 address, int access,
                                     REGION_REQUEST) {
  struct ib_umem* memory = ib_umem_get(pd->device, start, length, access);
  if (IS_ERR(memory)) return ERR_CAST(memory);
  struct lab_mr* mr = kzalloc(sizeof *mr, GFP_KERNEL | __GFP_NOFAIL);
  mr->mr.lkey = mr->mr.rkey = atomic_inc_return(&last_number);
  mr->memory = memory;
  mr->start = address;
  enlist(&mr->entry, &all_mrs);
  return &mr->mr;
}

static int deregister_memory(struct ib_mr* region, struct ib_udata* udata __maybe_unused) {
  struct lab_mr* mr = container_of(region, struct lab_mr, mr);
  delist(&mr->entry);
  ib_umem_release(mr->memory);
  kfree(mr);
  return 0;
}

static struct ib_mr* refuse_dma_region(struct ib_pd* pd __maybe_unused, int access __maybe_unused) {
  return ERR_PTR(-EOPNOTSUPP);
}

// libibverbs' provider for version 1 of qib's interface leaves every queue to the kernel, so it fits.
static const struct ib_device_ops device_ops = {
    .owner = THIS_MODULE,
    .driver_id = RDMA_DRIVER_QIB,
    .uverbs_abi_ver = 1,
    .query_device = query_device,
    .query_port = query_port,
    .get_port_immutable = describe_port,
    .modify_port = modify_port,
    .query_gid = query_gid,
    .query_pkey = query_pkey,
    .alloc_ucontext = open_context,
    .dealloc_ucontext = close_context,
    .alloc_pd = keep_nothing_for_pd,
    .dealloc_pd = keep_nothing_for_pd,
    .create_ah = create_ah,
    .create_user_ah = create_ah,
    .query_ah = query_ah,
    .destroy_ah = destroy_ah,
    .create_qp = create_qp,
    .modify_qp = modify_qp,
    .query_qp = query_qp,
    .destroy_qp = destroy_qp,
    .attach_mcast = attach,
    .detach_mcast = detach,
    .reg_user_mr = register_memory,
    .dereg_mr = deregister_memory,
    .get_dma_mr = refuse_dma_region,
    .size_ib_ucontext = sizeof(struct ib_ucontext),
    .size_ib_pd = sizeof(struct ib_pd),
    INIT_RDMA_OBJ_SIZE(ib_ah, lab_ah, ah),
    INIT_RDMA_OBJ_SIZE(ib_qp, lab_qp, qp),
};

static int add_device(void) {
  adapter = ib_alloc_device(lab_device, device);
  if (!adapter) return -ENOMEM;
  struct ib_device* device = &adapter->device;
  device->node_type = RDMA_NODE_IB_CA;
  device->node_guid = gid_at(own_lid()).global.interface_id;
  device->phys_port_cnt = 1;
  device->num_comp_vectors = 1;
  device->uverbs_cmd_mask |= BIT_ULL(IB_USER_VERBS_CMD_POST_SEND) | BIT_ULL(IB_USER_VERBS_CMD_POST_RECV) |
                             BIT_ULL(IB_USER_VERBS_CMD_POLL_CQ) | BIT_ULL(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);
  ib_set_device_ops(device, &device_ops);
  ib_set_device_ops(device, &queue_ops);
  const int error = ib_register_device(device, "hca%d", NULL);
  if (error) ib_dealloc_device(device);
  return error;
}

static int __init start(void) {
  int error = link_open(cable);
  if (error) return error;
  error = add_device();
  if (error) link_close();
  return error;
}

static void __exit stop(void) {
  ib_unregister_device(&adapter->device);
  ib_dealloc_device(&adapter->device);
  link_close();
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("The made-up InfiniBand adapter of madmux's lab");
MODULE_LICENSE("Dual MIT/GPL");
