// The subnet administrator. Each host has its own copy, since no answer depends on the other host.

#include <linux/jhash.h>
#include <linux/moduleparam.h>
#include <rdma/ib_sa.h>

#include "adapter.h"

static bool sa_is_silent;
module_param(sa_is_silent, bool, 0644);
static int memberships, ignored_joins;
module_param(ignored_joins, int, 0644);
module_param(memberships, int, 0444);

enum { NO_RECORDS = 3 << 8, EXACTLY = IB_SA_EQ << 6, LIFETIME = 15, IPOIB_QKEY = 0x0b1b };
enum { HAS_SEND_ONLY_FULL_MEMBERS = 1 << 12, GROUPS = 0x1000, JOIN_STATE = 0xf };

static u8 join_states[GROUPS];  // of this host's port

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
  __be32 sl_flow_and_hops;
  u8 scope_and_state;
} __packed;

struct service_record {
  __be64 id;
  union ib_gid gid;
  __be16 pkey;
  u8 unused[22], name[64], data[64];
} __packed;

// The service "lab" is TCP port 7350 of the second host, in the partition 0x8001. A table comes by RMPP.
static void find_services(struct ib_sa_mad* mad) {
  struct service_record* service = (struct service_record*)mad->data;
  const size_t size = strcmp((const char*)service->name, "lab") == 0 ? sizeof *service : 0;
  service->id = cpu_to_be64(0x0106 << 16 | 7350);
  service->gid = gid_at(FIRST_HOST_LID + 2);
  service->pkey = cpu_to_be16(0x8001);
  mad->sa_hdr.attr_offset = cpu_to_be16(sizeof *service / sizeof(u64));
  mad->rmpp_hdr = (struct ib_rmpp_hdr){
      .rmpp_version = IB_MGMT_RMPP_VERSION,
      .rmpp_type = IB_MGMT_RMPP_TYPE_DATA,
      .rmpp_rtime_flags = IB_MGMT_RMPP_FLAG_ACTIVE | IB_MGMT_RMPP_FLAG_FIRST | IB_MGMT_RMPP_FLAG_LAST,
      .seg_num = cpu_to_be32(1),
      .paylen_newwin = cpu_to_be32(sizeof mad->sa_hdr + size)};
}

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

static u16 number_of(const struct member_record* member) {
  return jhash(&member->group, sizeof member->group, 0) % GROUPS;
}

// The answer has all of the port's kinds of membership. Linux leaves only those that it is told of.
static void join(struct member_record* member, ib_sa_comp_mask asked) {
  join_states[number_of(member)] |= member->scope_and_state & JOIN_STATE;
  member->scope_and_state |= join_states[number_of(member)];
  if (!(asked & IB_SA_MCMEMBER_REC_QKEY)) member->qkey = cpu_to_be32(IPOIB_QKEY);
  const u16 first = be16_to_cpu(IB_MULTICAST_LID_BASE);
  member->lid = cpu_to_be16(first + number_of(member));
  member->mtu = EXACTLY | IB_MTU_2048;
  member->rate = EXACTLY | IB_RATE_40_GBPS;
  member->lifetime = EXACTLY | LIFETIME;
}

// IPoIB's groups, which have a signature, are not counted.
static bool is_counted(const struct ib_sa_mad* mad) {
  return be16_to_cpu(mad->mad_hdr.attr_id) == IB_SA_ATTR_MC_MEMBER_REC &&
         ((const struct member_record*)mad->data)->group.raw[3] != 0x1b;
}

// Gives the status.
static u16 answer(struct ib_sa_mad* mad) {
  struct member_record* member = (struct member_record*)mad->data;
  const bool joins = mad->mad_hdr.method == IB_MGMT_METHOD_SET;
  switch (be16_to_cpu(mad->mad_hdr.attr_id)) {
    case IB_SA_ATTR_CLASS_PORTINFO:
      ib_set_cpi_capmask2((struct ib_class_port_info*)mad->data, HAS_SEND_ONLY_FULL_MEMBERS);
      return 0;
    case IB_SA_ATTR_PATH_REC: return find_path((struct path_record*)mad->data, mad->sa_hdr.comp_mask);
    case IB_SA_ATTR_MC_MEMBER_REC:
      if (is_counted(mad))
        memberships += (joins ? 1 : -1) * (int)hweight8(member->scope_and_state & JOIN_STATE);
      if (joins) join(member, mad->sa_hdr.comp_mask);
      if (!joins) join_states[number_of(member)] &= ~member->scope_and_state;
      return 0;
    case IB_SA_ATTR_SERVICE_REC: find_services(mad); return 0;
    default: return IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB;
  }
}

void administer(const struct packet* request) {
  const struct ib_sa_mad* question = (const struct ib_sa_mad*)request->data;
  if (request->length != sizeof *question || question->rmpp_hdr.rmpp_type == IB_MGMT_RMPP_TYPE_ACK) return;
  if (sa_is_silent) {
    ignored_joins += is_counted(question);
    return;
  }
  struct packet header = *request;
  swap(header.slid, header.dlid);
  struct sk_buff* buffer = new_packet(&header);
  if (!buffer) return;
  struct ib_sa_mad* mad = memcpy(buffer->data + sizeof header, request->data, sizeof *mad);
  mad->mad_hdr.status = cpu_to_be16(answer(mad));
  if (mad->mad_hdr.method == IB_MGMT_METHOD_SET) mad->mad_hdr.method = IB_MGMT_METHOD_GET;
  mad->mad_hdr.method |= IB_MGMT_METHOD_RESP;
  send_packet(buffer);
}
