#include "client/preload/abi.hpp"

#include <endian.h>
#include <infiniband/sa.h>

#include <cerrno>
#include <cstring>

#include "proto/bytes.hpp"

namespace madmux::preload {
namespace {

// A path record's MTU, rate and lifetime each have a selector in their top two bits.
constexpr uint8_t kExactly = 2;
constexpr uint8_t kValueMask = 0x3f;
uint8_t exactly(uint8_t value) { return kExactly << 6 | value; }

static_assert(sizeof(ibv_path_record) == sizeof(ib_path_rec_data::path_rec));

}  // namespace

rdma_ucm_event_resp event_of(CmEventType type, int status) {
  rdma_ucm_event_resp event{};
  event.event = static_cast<uint32_t>(type);
  event.status = status;
  return event;
}

int to_errno(int result) {
  switch (result) {
    case 0: return 0;
    case MADMUX_E_UNKNOWN_ID:  // a request that was withdrawn, or an ID that a child has migrated
    case MADMUX_E_STATE:
    case MADMUX_E_TOO_LONG:
    case MADMUX_E_FAMILY: return EINVAL;
    case MADMUX_E_SYSTEM: return errno;
    case MADMUX_E_NEED_PATH: return EOPNOTSUPP;
    case MADMUX_E_NO_DAEMON:
    case MADMUX_E_LOST: return ENODEV;
    default: return madmux_errno(result);
  }
}

std::optional<madmux_conn_params> from_abi(const rdma_ucm_conn_param& param, const rdma_ucm_ece& ece) {
  madmux_conn_params params{};
  if (param.private_data_len > sizeof params.private_data) return std::nullopt;
  params.qp_num = param.qp_num & 0xffffff;
  params.ece_vendor_id = ece.vendor_id;
  params.ece_options = ece.attr_mod;
  copy_qp_options(param, params);
  params.private_data_len = param.private_data_len;
  memcpy(params.private_data, param.private_data, param.private_data_len);
  return params;
}

void copy_connection(const madmux_conn_params& from, rdma_ucm_event_resp& to) {
  to.param.conn.qp_num = from.qp_num;
  copy_qp_options(from, to.param.conn);
  to.ece = {from.ece_vendor_id, from.ece_options};
  copy_private_data(from, false, to);
}

void copy_private_data(const madmux_conn_params& from, bool datagram, rdma_ucm_event_resp& to) {
  memcpy(datagram ? to.param.ud.private_data : to.param.conn.private_data, from.private_data,
         sizeof from.private_data);
  (datagram ? to.param.ud.private_data_len : to.param.conn.private_data_len) = from.private_data_len;
}

ib_uverbs_ah_attr to_abi(const madmux_ah_attr& attr) {
  ib_uverbs_ah_attr out{};
  memcpy(out.grh.dgid, attr.dgid.raw, sizeof out.grh.dgid);
  copy_ah_attr(attr, attr, out, out.grh);
  return out;
}

ib_uverbs_qp_attr to_abi(const struct madmux_qp_attr& attr) {
  ib_uverbs_qp_attr out{};
  out.qp_attr_mask = attr.mask;
  out.qp_state = attr.qp_state;
  out.ah_attr = to_abi(attr.ah_attr);
  copy_qp_attr(attr, out);
  return out;
}

ib_user_path_rec to_abi(const madmux_path& path) {
  ib_user_path_rec out{};
  memcpy(out.dgid, path.dgid.raw, sizeof out.dgid);
  memcpy(out.sgid, path.sgid.raw, sizeof out.sgid);
  out.dlid = htobe16(path.dlid);
  out.slid = htobe16(path.slid);
  out.flow_label = htobe32(path.flow_label);
  out.reversible = 1;
  out.mtu = path.mtu;
  out.pkey = htobe16(path.pkey);
  out.hop_limit = path.hop_limit;
  out.traffic_class = path.traffic_class;
  out.sl = path.sl;
  out.mtu_selector = out.rate_selector = out.packet_life_time_selector = kExactly;
  out.rate = path.rate;
  out.packet_life_time = path.packet_lifetime;
  return out;
}

ib_path_rec_data pack_path(const madmux_path& path, uint64_t service_id) {
  ibv_path_record record{};
  record.service_id = htobe64(service_id);
  memcpy(record.dgid.raw, path.dgid.raw, sizeof record.dgid);
  memcpy(record.sgid.raw, path.sgid.raw, sizeof record.sgid);
  record.dlid = htobe16(path.dlid);
  record.slid = htobe16(path.slid);
  record.flowlabel_hoplimit = htobe32(path.flow_label << 8 | path.hop_limit);
  record.tclass = path.traffic_class;
  record.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE;
  record.pkey = htobe16(path.pkey);
  record.qosclass_sl = htobe16(path.sl);
  record.mtu = exactly(path.mtu);
  record.rate = exactly(path.rate);
  record.packetlifetime = exactly(path.packet_lifetime);
  ib_path_rec_data data{};
  data.flags = kPrimaryPath;
  memcpy(data.path_rec, &record, sizeof record);
  return data;
}

madmux_path unpack_path(const ib_path_rec_data& data) {
  const auto record = value_of<ibv_path_record>(bytes_of(data.path_rec));
  madmux_path path{};
  memcpy(path.dgid.raw, record.dgid.raw, sizeof path.dgid);
  memcpy(path.sgid.raw, record.sgid.raw, sizeof path.sgid);
  path.dlid = be16toh(record.dlid);
  path.slid = be16toh(record.slid);
  path.flow_label = be32toh(record.flowlabel_hoplimit) >> 8 & 0xfffff;
  path.hop_limit = be32toh(record.flowlabel_hoplimit) & 0xff;
  path.traffic_class = record.tclass;
  path.pkey = be16toh(record.pkey);
  path.sl = be16toh(record.qosclass_sl) & 0xf;
  path.mtu = record.mtu & kValueMask;
  path.rate = record.rate & kValueMask;
  path.packet_lifetime = record.packetlifetime & kValueMask;
  return path;
}

}  // namespace madmux::preload
