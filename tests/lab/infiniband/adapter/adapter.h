#pragma once

// A made-up InfiniBand adapter for the lab's Linux 6.1 and 7, so that the kernel's own MAD layer, SA client,
// CM and IPoIB run on an InfiniBand port. Its packets cross an Ethernet cable. It carries UD, and RC sends,
// and drops a packet whose LID, P_Key, Q_Key, QP number or PSN is wrong. It never retries.

#include <linux/skbuff.h>
#include <linux/version.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>

#if LINUX_VERSION_MAJOR >= 7
#define ib_umem_get ib_umem_get_va
#define CQ_REQUEST struct uverbs_attr_bundle* request __maybe_unused
#define REGION_REQUEST struct ib_dmah *handle __maybe_unused, struct ib_udata *udata __maybe_unused
#else
#define CQ_REQUEST struct ib_udata* udata __maybe_unused
#define REGION_REQUEST struct ib_udata* udata __maybe_unused
#endif

enum { SM_LID = 1, FIRST_HOST_LID = 0x10, HOSTS = 2, PKEYS = 4, MTU_BYTES = 2048, SGES = 4 };
enum { PSN_MASK = 0xffffff };
#define SUBNET_PREFIX 0xfe80000000000000ULL
#define FIRST_GUID 0x00ab000000000000ULL

struct packet {
  bool is_datagram, has_grh, has_immediate;
  u8 sl;
  u16 slid, dlid, pkey, length;
  u32 source_qp, destination_qp, qkey, psn;
  __be32 immediate;
  struct ib_grh grh;  // next to the data, as a datagram is received
  u8 data[];
};

struct lab_cq {
  struct ib_cq cq;
  struct list_head entry, completions;
  bool is_armed, is_due;
};

struct lab_group {
  struct list_head entry;
  union ib_gid gid;
  u16 lid;
};

struct lab_qp {
  struct ib_qp qp;
  struct list_head entry, receives, groups;
  struct ib_qp_attr attr;
  bool signals_all;
  struct sk_buff_head early;  // what a real peer would send again
};

struct lab_ah {
  struct ib_ah ah;
  struct rdma_ah_attr attr;
};

struct lab_mr {
  struct ib_mr mr;
  struct list_head entry;
  struct ib_umem* memory;
  u64 start;
};

// device.c. The lock is for the lists, and for all that is on them.
extern spinlock_t adapter_lock;
extern struct list_head all_cqs, all_qps, all_mrs;
extern const u16 pkey_table[PKEYS];
u16 own_lid(void);
union ib_gid gid_at(u16 lid);
void enlist(struct list_head* entry, struct list_head* list);
void delist(struct list_head* entry);

// link.c
int link_open(const char* cable);
void link_close(void);
struct sk_buff* new_packet(const struct packet* header);  // with room for its length
void send_packet(struct sk_buff* buffer);
void wake_link(void);

// queues.c. The first two take the lock, and the next two need it.
void deliver(struct sk_buff* buffer);
void notify_consumers(void);
void review_qp(struct lab_qp* qp);
void forget_completions(struct ib_cq* queue, const struct ib_qp* qp);
extern const struct ib_device_ops queue_ops;

// administrator.c
void administer(const struct packet* request);
