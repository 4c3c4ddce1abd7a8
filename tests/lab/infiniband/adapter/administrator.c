// The subnet administrator. Each host has its own copy, since every answer follows from its question.

#include <linux/jhash.h>
#include <linux/moduleparam.h>
#include <rdma/ib_sa.h>

#include "adapter.h"

static bool sa_is_silent;
module_param(sa_is_silent, bool, 0644);
static int memberships;
module_param(memberships, int, 0444);

enum { NO_RECORDS = 3 << 8, EXACTLY = IB_SA_EQ << 6, LIFETIME = 15, IPOIB_QKEY = 0x0b1b };
enum { HAS_SEND_ONLY_FULL_MEMBERS = 1 << 12 };

struct path_record {
  __be64 service_id;
  union ib_gid dgid, sgid;
  __be16 dlid, slid;
  __be32 flow_and_hops;
  u8 traffic_class, reversible_and_count;
  __be16 pkey, qos_and_sl;
  u8 mtu, rate, lifetime;
} __packed;

struct member_record {
  union ib_gid group, port;
  __be32 qkey;
  __be16 lid;
  u8 mtu, traffic_class;
  __be16 pkey;
  u8 rate, lifetime;
} __packed;

// A path for a TOS gets another SL, so that a test can see whether the question had it.
static u16 find_path(struct path_record* path, ib_sa_comp_mask asked) {
  const u16 lid = FIRST_HOST_LID + path->dgid.raw[sizeof path->dgid - 1];
  const union ib_gid known = gid_at(lid);
  if (lid > FIRST_HOST_LID + HOSTS || memcmp(&known, &path->dgid, sizeof known) != 0) return NO_RECORDS;
  const bool has_tos = (asked & IB_SA_PATH_REC_QOS_CLASS && be16_to_cpu(path->qos_and_sl) >> 4 != 0) ||
                       (asked & IB_SA_PATH_REC_TRAFFIC_CLASS && path->traffic_class != 0);
  path->dlid = cpu_to_be16(lid);
  path->slid = cpu_to_be16(own_lid());
  path->reversible_and_count = 0x80;
  path->qos_and_sl = cpu_to_be16(has_tos ? 5 : 2);
  path->mtu = EXACTLY | IB_MTU_2048;
  path->rate = EXACTLY | IB_RATE_40_GBPS;
  path->lifetime = EXACTLY | LIFETIME;
  return 0;
}

static void join(struct member_record* member, ib_sa_comp_mask asked) {
  if (!(asked & IB_SA_MCMEMBER_REC_QKEY)) member->qkey = cpu_to_be32(IPOIB_QKEY);
  const u16 first = be16_to_cpu(IB_MULTICAST_LID_BASE);
  member->lid = cpu_to_be16(first + jhash(&member->group, sizeof member->group, 0) % 0x1000);
  member->mtu = EXACTLY | IB_MTU_2048;
  member->rate = EXACTLY | IB_RATE_40_GBPS;
  member->lifetime = EXACTLY | LIFETIME;
}

// Gives the status. IPoIB's own groups, which have a signature, are not counted.
static u16 answer(struct ib_sa_mad* mad) {
  struct member_record* member = (struct member_record*)mad->data;
  const bool joins = mad->mad_hdr.method == IB_MGMT_METHOD_SET;
  switch (be16_to_cpu(mad->mad_hdr.attr_id)) {
    case IB_SA_ATTR_CLASS_PORTINFO:
      ib_set_cpi_capmask2((struct ib_class_port_info*)mad->data, HAS_SEND_ONLY_FULL_MEMBERS);
      return 0;
    case IB_SA_ATTR_PATH_REC: return find_path((struct path_record*)mad->data, mad->sa_hdr.comp_mask);
    case IB_SA_ATTR_MC_MEMBER_REC:
      if (member->group.raw[3] != 0x1b) memberships += joins ? 1 : -1;
      if (joins) join(member, mad->sa_hdr.comp_mask);
      return 0;
    default: return IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB;
  }
}

void administer(const struct packet* request) {
  if (sa_is_silent || request->length != sizeof(struct ib_sa_mad)) return;
  struct packet header = *request;
  swap(header.slid, header.dlid);
  struct sk_buff* buffer = new_packet(&header);
  if (!buffer) return;
  struct ib_sa_mad* mad = memcpy(buffer->data + sizeof header, request->data, sizeof *mad);
  mad->mad_hdr.status = cpu_to_be16(answer(mad));
  mad->mad_hdr.method =
      mad->mad_hdr.method == IB_SA_METHOD_DELETE ? IB_SA_METHOD_DELETE_RESP : IB_MGMT_METHOD_GET_RESP;
  send_packet(buffer);
}
