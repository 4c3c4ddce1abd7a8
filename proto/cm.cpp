#include "proto/cm.hpp"

namespace madmux {
namespace {

constexpr uint16_t kFirstAttribute = 0x10;

struct KindInfo {
  std::string_view name;
  uint8_t private_data_offset;
};
constexpr std::array<KindInfo, kKindCount> kKinds{{{"REQ", 164},
                                                   {"MRA", 34},
                                                   {"REJ", 108},
                                                   {"REP", 60},
                                                   {"RTU", 32},
                                                   {"DREQ", 36},
                                                   {"DREP", 32},
                                                   {"SIDR_REQ", 40},
                                                   {"SIDR_REP", 120},
                                                   {"LAP", 88},
                                                   {"APR", 108}}};

struct IpHeaderFields {
  Field version, ip_version, source_port;
  GidField source, destination;
};

IpHeaderFields ip_header_fields(Kind kind) {
  const auto at = [kind](int offset) { return static_cast<uint8_t>(private_data_of(kind).offset + offset); };
  return {{at(0), 8}, {at(1), 4}, {at(2), 16}, {at(4)}, {at(20)}};
}

}  // namespace

std::optional<Kind> kind_of(const Mad& mad) {
  const uint64_t index = mad.get(header::attribute) - kFirstAttribute;
  if (mad.get(header::base_version) != 1 || mad.get(header::management_class) != header::kCmClass ||
      mad.get(header::class_version) != header::kCmClassVersion ||
      mad.get(header::method) != header::kSendMethod || index >= kKindCount) {
    return std::nullopt;
  }
  return static_cast<Kind>(index);
}

std::string_view name_of(Kind kind) { return kKinds[static_cast<size_t>(kind)].name; }

std::optional<Kind> kind_named(std::string_view name) {
  for (size_t i = 0; i < kKindCount; ++i) {
    if (kKinds[i].name == name) return static_cast<Kind>(i);
  }
  return std::nullopt;
}

Area private_data_of(Kind kind) {
  const uint8_t offset = kKinds[static_cast<size_t>(kind)].private_data_offset;
  return {offset, static_cast<uint8_t>(kMadSize - offset)};
}

Mad make_message(Kind kind, uint64_t tid, uint32_t local_id, uint32_t remote_id) {
  Mad mad;
  mad.set(header::base_version, 1);
  mad.set(header::management_class, header::kCmClass);
  mad.set(header::class_version, header::kCmClassVersion);
  mad.set(header::method, header::kSendMethod);
  mad.set(header::tid, tid);
  mad.set(header::attribute, kFirstAttribute + static_cast<unsigned>(kind));
  mad.set(header::local_id, local_id);
  if (!is_request(kind) && kind != Kind::SidrRep) mad.set(header::remote_id, remote_id);
  return mad;
}

Mad make_rej(uint64_t tid, uint32_t local_id, uint32_t remote_id, Answered answered, RejectReason reason) {
  Mad mad = make_message(Kind::Rej, tid, local_id, remote_id);
  mad.set(rej::answered, static_cast<uint8_t>(answered));
  mad.set(rej::reason, static_cast<uint16_t>(reason));
  return mad;
}

Mad make_timeout_rej(uint64_t tid, uint32_t local_id, uint64_t ca_guid) {
  Mad mad = make_rej(tid, local_id, 0, Answered::Other, RejectReason::Timeout);
  mad.set(rej::info_length, sizeof ca_guid);
  mad.set(rej::timeout_ca_guid, ca_guid);
  return mad;
}

Mad make_dreq(uint64_t tid, uint32_t local_id, uint32_t remote_id, uint32_t remote_qpn) {
  Mad mad = make_message(Kind::Dreq, tid, local_id, remote_id);
  mad.set(dreq::remote_qpn, remote_qpn);
  return mad;
}

Mad make_drep_for(const Mad& dreq) {
  return make_message(Kind::Drep, dreq.get(header::tid), dreq.get32(header::remote_id),
                      dreq.get32(header::local_id));
}

Mad make_sidr_refusal(uint64_t tid, uint32_t request_id, uint64_t service_id, SidrStatus status) {
  Mad mad = make_message(Kind::SidrRep, tid, request_id);
  mad.set(sidr_rep::status, static_cast<uint8_t>(status));
  mad.set(sidr_rep::service_id, service_id);
  return mad;
}

Mad make_refusal(const Mad& request, bool no_resources) {
  const uint64_t tid = request.get(header::tid);
  const uint32_t id = request.get32(header::local_id);
  if (kind_of(request) == Kind::SidrReq) {
    return make_sidr_refusal(tid, id, request.get(sidr_req::service_id),
                             no_resources ? SidrStatus::NoQp : SidrStatus::Unsupported);
  }
  return make_rej(tid, 0, id, Answered::Req,
                  no_resources ? RejectReason::NoResources : RejectReason::InvalidServiceId);
}

void take_class_from_req(Path& path, const Mad& request) {
  path.service_level = request.get8(req::service_level);
  path.traffic_class = request.get8(req::traffic_class);
  path.flow_label = request.get32(req::flow_label);
}

std::optional<IpHeader> read_ip_header(const Mad& request) {
  const auto kind = kind_of(request);
  if (!kind || !is_request(*kind) || !port_space_of(request.get(req::service_id))) return std::nullopt;
  const IpHeaderFields fields = ip_header_fields(*kind);
  const uint64_t ip_version = request.get(fields.ip_version);
  if (request.get(fields.version) != 0 || (ip_version != 4 && ip_version != 6)) return std::nullopt;
  const auto address = [&](GidField field) {
    const Gid raw = request.get(field);
    return ip_version == 4 ? Gid::from_ipv4(&raw.bytes[12]) : raw;
  };
  return IpHeader{address(fields.source), address(fields.destination), request.get16(fields.source_port)};
}

void write_ip_header(Mad& request, const IpHeader& ip) {
  const IpHeaderFields fields = ip_header_fields(known_kind(request));
  const bool ipv4 = ip.destination.is_ipv4();
  const auto address = [ipv4](Gid gid) {
    if (ipv4) gid.bytes[10] = gid.bytes[11] = 0;
    return gid;
  };
  request.set(fields.version, 0);
  request.set(fields.ip_version, ipv4 ? 4 : 6);
  request.set(fields.source_port, ip.source_port);
  request.set(fields.source, address(ip.source));
  request.set(fields.destination, address(ip.destination));
}

}  // namespace madmux
