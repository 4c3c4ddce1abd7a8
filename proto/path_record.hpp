#pragma once

// InfiniBand's path record, as Linux's /dev/infiniband/rdma_cm gives and takes it.

#include <endian.h>
#include <infiniband/sa.h>
#include <madmux/madmux.h>
#include <rdma/ib_user_sa.h>

#include <cstring>

#include "proto/bytes.hpp"

namespace madmux {

constexpr uint32_t kPrimaryPath = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
static_assert(sizeof(ibv_path_record) == sizeof(ib_path_rec_data::path_rec));

// The MTU, the rate and the lifetime each have a selector in their top two bits.
inline ib_path_rec_data pack_path(const madmux_path& path, uint64_t service_id) {
  const auto exactly = [](uint8_t value) { return static_cast<uint8_t>(2 << 6 | value); };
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

inline madmux_path unpack_path(const ib_path_rec_data& data) {
  constexpr uint8_t kValueMask = 0x3f;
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

}  // namespace madmux
