#include "client/preload/abi.hpp"

#include <endian.h>

#include <cerrno>
#include <cstring>

#include "proto/bytes.hpp"

namespace madmux::preload {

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

ConnParams from_abi(const rdma_ucm_conn_param& param, const rdma_ucm_ece& ece) {
  ConnParams params{};
  params.qp_num = param.qp_num & 0xffffff;
  params.ece_vendor_id = ece.vendor_id;
  params.ece_options = ece.attr_mod;
  copy_qp_options(param, params);
  params.set_data(param.private_data, param.private_data_len);
  return params;
}

void copy_connection(const ConnParams& from, rdma_ucm_event_resp& to) {
  to.param.conn.qp_num = from.qp_num;
  copy_qp_options(from, to.param.conn);
  to.ece = {from.ece_vendor_id, from.ece_options};
  copy_private_data(from, false, to);
}

void copy_private_data(const ConnParams& from, bool datagram, rdma_ucm_event_resp& to) {
  (datagram ? to.param.ud.private_data_len : to.param.conn.private_data_len) =
      from.copy_data(datagram ? to.param.ud.private_data : to.param.conn.private_data);
}

ib_uverbs_ah_attr to_abi(const madmux_ah_attr& attr) {
  ib_uverbs_ah_attr out{};
  memcpy(out.grh.dgid, attr.dgid.raw, sizeof out.grh.dgid);
  copy_ah_attr(attr, attr, out, out.grh);
  if (!attr.is_global) out.grh = {};
  return out;
}

rdma_ucm_event_resp event_of(const madmux_group& group, int error) {
  rdma_ucm_event_resp event =
      event_of(error ? CmEventType::MulticastError : CmEventType::MulticastJoin, -error);
  event.param.ud.qp_num = group.qp_num;
  event.param.ud.qkey = group.qkey;
  event.param.ud.ah_attr = to_abi(group.ah_attr);
  return event;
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
  constexpr uint8_t kExactly = 2;  // a selector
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

}  // namespace madmux::preload
