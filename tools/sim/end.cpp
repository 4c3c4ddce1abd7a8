#include "tools/sim/end.hpp"

namespace madmux::sim {
namespace {

constexpr unsigned kCmTimeout = 20, kMraTimeout = 24, kAckTimeout = 19, kQpRetries = 7;
constexpr unsigned kDefaultPkey = 0xffff, kPermissiveLid = 0xffff, kMtu1024 = 3, kHopLimit = 64;
constexpr uint32_t kUdpQkey = 0x01234567;

void fill_req(Mad& mad, const End& end) {
  mad.set(req::ca_guid, end.guid);
  mad.set(req::qpn, end.qpn);
  mad.set(req::responder_resources, 1);
  mad.set(req::initiator_depth, 1);
  mad.set(req::remote_cm_timeout, kCmTimeout);
  mad.set(req::local_cm_timeout, kCmTimeout);
  mad.set(req::flow_control, 1);
  mad.set(req::retry_count, kQpRetries);
  mad.set(req::rnr_retry_count, kQpRetries);
  mad.set(req::pkey, kDefaultPkey);
  mad.set(req::mtu, kMtu1024);
  mad.set(req::max_cm_retries, end.cm_retries);
  mad.set(req::local_lid, kPermissiveLid);
  mad.set(req::remote_lid, kPermissiveLid);
  mad.set(req::hop_limit, kHopLimit);
  mad.set(req::ack_timeout, kAckTimeout);
}

void fill_rep(Mad& mad, const End& end) {
  mad.set(rep::qpn, end.qpn);
  mad.set(rep::responder_resources, 1);
  mad.set(rep::initiator_depth, 1);
  mad.set(rep::flow_control, 1);
  mad.set(rep::rnr_retry_count, kQpRetries);
  mad.set(rep::ca_guid, end.guid);
}

}  // namespace

uint64_t End::guid_for(const Gid& gid) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const uint8_t byte : gid.bytes) hash = (hash ^ byte) * 0x100000001b3;
  return uint64_t{0x02} << 56 | hash >> 8;  // locally administered
}

Envelope End::make(Kind kind) const {
  Mad mad = make_message(kind, kind == Kind::Dreq ? uint64_t{2} << 32 | id : tid, id);
  const auto answered = static_cast<uint8_t>(passive ? Answered::Req : Answered::Rep);
  switch (kind) {
    case Kind::Req: fill_req(mad, *this); break;
    case Kind::Rep: fill_rep(mad, *this); break;
    case Kind::Mra:
      mad.set(mra::answered, answered);
      mad.set(mra::service_timeout, kMraTimeout);
      break;
    case Kind::Rej:
      mad.set(rej::answered, answered);
      mad.set(rej::reason, static_cast<uint16_t>(RejectReason::ConsumerDefined));
      break;
    case Kind::SidrReq: mad.set(sidr_req::pkey, kDefaultPkey); break;
    case Kind::SidrRep:
      mad.set(sidr_rep::qpn, qpn);
      mad.set(sidr_rep::service_id, service_id);
      mad.set(sidr_rep::qkey, kUdpQkey);
      break;
    case Kind::Lap:
      mad.set(lap::remote_cm_timeout, kCmTimeout);
      mad.set(lap::local_gid, gid);
      mad.set(lap::remote_gid, peer_gid);
      break;
    case Kind::Rtu:
    case Kind::Dreq:
    case Kind::Drep:
    case Kind::Apr: break;
  }
  address(mad);
  return {.source = gid, .destination = peer_gid, .mad = mad};
}

Envelope End::make_timeout_rej() const {
  return {.source = gid, .destination = peer_gid, .mad = madmux::make_timeout_rej(tid, id, guid)};
}

void End::address(Mad& mad) const {
  const auto kind = kind_of(mad);
  if (!kind) return;
  if (is_request(*kind)) {
    const auto old_ip = read_ip_header(mad);
    const auto source_port = old_ip ? old_ip->source_port : static_cast<uint16_t>(0x8000 | id);
    mad.set(req::service_id, service_id);
    if (port_space_of(service_id)) write_ip_header(mad, {gid, peer_gid, source_port});
    if (*kind == Kind::SidrReq) return;
    mad.set(req::local_gid, gid);
    mad.set(req::remote_gid, peer_gid);
    return;
  }
  mad.set(*kind == Kind::SidrRep ? header::local_id : header::remote_id, peer_id);
  if (*kind == Kind::Dreq) {
    mad.set(dreq::remote_qpn, peer_qpn);
  } else {
    mad.set(header::tid, *kind == Kind::Drep ? dreq_tid : tid);
  }
  if (*kind == Kind::Lap) mad.set(lap::remote_qpn, peer_qpn);
}

void End::note_sent(const Mad& mad) {
  const auto kind = kind_of(mad);
  if (!kind) return;
  if (is_request(*kind)) tid = mad.get(header::tid);
  if (is_request(*kind) || kind == Kind::Rep || kind == Kind::Mra) id = mad.get32(header::local_id);
  if (kind == Kind::Req || kind == Kind::Rep) {
    qpn = mad.get32(kind == Kind::Req ? req::qpn : rep::qpn);
    guid = mad.get(kind == Kind::Req ? req::ca_guid : rep::ca_guid);
  }
}

void End::learn(const Envelope& received) {
  const Mad& mad = received.mad;
  const auto kind = kind_of(mad);
  if (!kind) return;
  if (is_request(*kind)) {
    passive = true;
    peer_gid = received.source;
    tid = mad.get(header::tid);
    service_id = mad.get(req::service_id);
  }
  if (is_request(*kind) || kind == Kind::Rep) {
    peer_id = mad.get32(header::local_id);
    has_peer_id = true;
  }
  if (kind == Kind::Req) peer_qpn = mad.get32(req::qpn);
  if (kind == Kind::Rep) peer_qpn = mad.get32(rep::qpn);
  if (kind == Kind::Dreq) dreq_tid = mad.get(header::tid);
}

}  // namespace madmux::sim
