#pragma once

// The layout of every CM message (InfiniBand specification, volume 1, chapter 12).
// "Local" is a message's sender and "remote" its recipient, as in the specification.

#include <cassert>
#include <chrono>
#include <optional>
#include <string_view>

#include "proto/mad.hpp"

namespace madmux {

// In the order of their attribute IDs, which start at 0x10.
enum class Kind : uint8_t { Req, Mra, Rej, Rep, Rtu, Dreq, Drep, SidrReq, SidrRep, Lap, Apr };
constexpr size_t kKindCount = 11;

// What an MRA or a REJ answers.
enum class Answered : uint8_t { Req, Rep, Other };

// The reasons that madmux itself gives or acts on; reject_reason_text() knows them all.
enum class RejectReason : uint16_t {
  NoResources = 3,
  Timeout = 4,
  InvalidServiceId = 8,
  StaleConnection = 10,
  ConsumerDefined = 28,
};

enum class SidrStatus : uint8_t { Success, Unsupported, Rejected, NoQp, Redirect, UnsupportedVersion };

namespace header {
constexpr Field base_version{0, 8}, management_class{1, 8}, class_version{2, 8}, method{3, 8}, status{4, 16},
    tid{8, 64}, attribute{16, 16}, attribute_modifier{20, 32};
constexpr Field local_id{24, 32};   // in both SIDR messages, the request ID
constexpr Field remote_id{28, 32};  // not in REQ or the SIDR messages
constexpr uint8_t kCmClass = 0x07, kCmClassVersion = 2, kSendMethod = 0x03;
}  // namespace header

namespace req {
constexpr Field vendor_id{29, 24}, service_id{32, 64}, ca_guid{40, 64}, qkey{52, 32}, qpn{56, 24},
    responder_resources{59, 8}, initiator_depth{63, 8}, remote_cm_timeout{67, 5}, transport{67, 2, 5},
    flow_control{67, 1, 7}, psn{68, 24}, local_cm_timeout{71, 5}, retry_count{71, 3, 5}, pkey{72, 16},
    mtu{74, 4}, rnr_retry_count{74, 3, 5}, max_cm_retries{75, 4}, srq{75, 1, 4}, extended_transport{75, 3, 5},
    local_lid{76, 16}, remote_lid{78, 16}, flow_label{112, 20}, rate{115, 6, 2}, traffic_class{116, 8},
    hop_limit{117, 8}, service_level{118, 4}, subnet_local{118, 1, 4}, ack_timeout{119, 5},
    alternate_local_lid{120, 16};
constexpr GidField local_gid{80}, remote_gid{96}, alternate_local_gid{124}, alternate_remote_gid{140};
constexpr uint8_t kRcTransport = 0, kUcTransport = 1, kExtendedTransport = 3, kXrcExtension = 1;
}  // namespace req

namespace mra {
constexpr Field answered{32, 2}, service_timeout{33, 5};
}  // namespace mra

namespace rej {
constexpr Field answered{32, 2}, info_length{33, 7}, reason{34, 16};
constexpr Field timeout_ca_guid{36, 64};  // the additional information of reason 4
constexpr Area info{36, 72};
}  // namespace rej

namespace rep {
constexpr Field qkey{32, 32}, qpn{36, 24}, vendor_id_high{39, 8}, vendor_id_middle{43, 8}, psn{44, 24},
    vendor_id_low{47, 8}, responder_resources{48, 8}, initiator_depth{49, 8}, target_ack_delay{50, 5},
    failover{50, 2, 5}, flow_control{50, 1, 7}, rnr_retry_count{51, 3}, srq{51, 1, 3}, ca_guid{52, 64};
constexpr Field xrc_qpn{40, 24};  // in the place of the EE context
}  // namespace rep

namespace dreq {
constexpr Field remote_qpn{32, 24};
}  // namespace dreq

namespace sidr_req {
constexpr Field pkey{28, 16}, service_id{32, 64};
}  // namespace sidr_req

namespace sidr_rep {
constexpr Field status{28, 8}, info_length{29, 8}, vendor_id_high{30, 16}, qpn{32, 24}, vendor_id_low{35, 8},
    service_id{36, 64}, qkey{44, 32};
constexpr Area info{48, 72};
}  // namespace sidr_rep

namespace lap {
constexpr Field remote_qpn{36, 24}, remote_cm_timeout{39, 5}, local_lid{44, 16}, remote_lid{46, 16};
constexpr GidField local_gid{48}, remote_gid{64};
}  // namespace lap

namespace apr {
constexpr Field info_length{32, 8}, status{33, 8};
constexpr Area info{36, 72};
}  // namespace apr

// Nothing, unless the MAD is a version 2 CM Send with one of the eleven attributes.
std::optional<Kind> kind_of(const Mad& mad);
// For a MAD that madmux has made or checked.
inline Kind known_kind(const Mad& mad) {
  const auto kind = kind_of(mad);
  assert(kind);
  return *kind;
}
std::string_view name_of(Kind kind);  // "REQ", "SIDR_REP"
std::optional<Kind> kind_named(std::string_view name);
Area private_data_of(Kind kind);
constexpr bool is_request(Kind kind) { return kind == Kind::Req || kind == Kind::SidrReq; }

// What a 5-bit timeout field stands for: 4.096 us x 2^exponent.
constexpr std::chrono::nanoseconds cm_timeout(unsigned exponent) {
  return std::chrono::nanoseconds(int64_t{4096} << (exponent & 31));
}

// A message with its header and IDs filled in. `remote_id` is left out where the kind has none.
Mad make_message(Kind kind, uint64_t tid, uint32_t local_id, uint32_t remote_id = 0);
Mad make_rej(uint64_t tid, uint32_t local_id, uint32_t remote_id, Answered answered, RejectReason reason);
// Withdraws a REQ that has no REP yet. The recipient finds it by the GUID and `local_id`.
Mad make_timeout_rej(uint64_t tid, uint32_t local_id, uint64_t ca_guid);
Mad make_dreq(uint64_t tid, uint32_t local_id, uint32_t remote_id, uint32_t remote_qpn);
Mad make_drep_for(const Mad& dreq);
Mad make_sidr_refusal(uint64_t tid, uint32_t request_id, uint64_t service_id, SidrStatus status);
// Refuses a REQ or SIDR_REQ for want of a listener, or else of resources.
Mad make_refusal(const Mad& request, bool no_resources);
inline Envelope answer_to(const Envelope& asked, const Mad& answer) {
  return {asked.destination, asked.source, asked.path, answer};
}
inline bool is_timeout_rej(const Mad& mad) {
  return mad.get(rej::reason) == static_cast<uint16_t>(RejectReason::Timeout);
}

// As in Linux, all of a connection's MADs travel with the class, SL and flow label that its REQ names.
void take_class_from_req(Path& path, const Mad& request);

// The RDMA CM's header, at the start of the private data of a REQ or SIDR_REQ for an IP service.
struct IpHeader {
  static constexpr size_t kSize = 36;
  Gid source;
  Gid destination;
  uint16_t source_port = 0;
};
std::optional<IpHeader> read_ip_header(const Mad& request);
void write_ip_header(Mad& request, const IpHeader& ip);

constexpr uint16_t kFirstFreePort = 32768, kFreePorts = 28232;  // Linux's ephemeral range

enum class PortSpace : uint16_t { Ipoib = 0x0002, Tcp = 0x0106, Udp = 0x0111, Ib = 0x013f };
constexpr uint64_t ip_service_id(PortSpace space, uint16_t port) {
  return uint64_t{static_cast<uint16_t>(space)} << 16 | port;
}
constexpr std::optional<PortSpace> port_space_of(uint64_t service_id) {
  for (const PortSpace space : {PortSpace::Ipoib, PortSpace::Tcp, PortSpace::Udp, PortSpace::Ib}) {
    if (service_id >> 16 == static_cast<uint16_t>(space)) return space;
  }
  return std::nullopt;
}
// Whether an AF_IB address can be bound to it.
constexpr bool has_native_port(uint64_t service_id) {
  return port_space_of(service_id).value_or(PortSpace::Ipoib) != PortSpace::Ipoib &&
         (service_id & 0xffff) != 0;
}

}  // namespace madmux
