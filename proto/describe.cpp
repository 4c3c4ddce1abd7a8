#include "proto/describe.hpp"

#include <fmt/format.h>

namespace madmux {
namespace {

template <size_t N>
std::string_view look_up(const std::array<std::string_view, N>& names, uint64_t index) {
  return index < N ? names[index] : "unknown";
}

std::string_view answered_text(uint64_t answered) { return look_up<3>({"REQ", "REP", "other"}, answered); }

std::string describe_fields(Kind kind, const Mad& mad) {
  switch (kind) {
    case Kind::Req:
      return fmt::format(" service={} qpn={:#x} guid={:#018x}", describe_service(mad.get(req::service_id)),
                         mad.get(req::qpn), mad.get(req::ca_guid));
    case Kind::Mra:
      return fmt::format(" of={} timeout={}", answered_text(mad.get(mra::answered)),
                         mad.get(mra::service_timeout));
    case Kind::Rej:
      return fmt::format(" of={} reason={} ({})", answered_text(mad.get(rej::answered)), mad.get(rej::reason),
                         reject_reason_text(mad.get16(rej::reason)));
    case Kind::Rep: return fmt::format(" qpn={:#x} guid={:#018x}", mad.get(rep::qpn), mad.get(rep::ca_guid));
    case Kind::Dreq: return fmt::format(" remote_qpn={:#x}", mad.get(dreq::remote_qpn));
    case Kind::SidrReq: return " service=" + describe_service(mad.get(sidr_req::service_id));
    case Kind::SidrRep:
      return fmt::format(" status={} ({}) qpn={:#x} qkey={:#x}", mad.get(sidr_rep::status),
                         sidr_status_text(mad.get8(sidr_rep::status)), mad.get(sidr_rep::qpn),
                         mad.get(sidr_rep::qkey));
    case Kind::Lap:
      return fmt::format(" path={}>{}", mad.get(lap::local_gid).to_string(),
                         mad.get(lap::remote_gid).to_string());
    case Kind::Apr: return fmt::format(" status={}", mad.get(apr::status));
    case Kind::Rtu:
    case Kind::Drep: break;
  }
  return {};
}

std::string describe_private_data(Kind kind, const Mad& mad) {
  constexpr size_t kShownBytes = 16;
  auto data = mad.get(private_data_of(kind));
  if (read_ip_header(mad)) data = data.subspan(IpHeader::kSize);
  while (!data.empty() && data.back() == 0) data = data.first(data.size() - 1);
  if (data.empty()) return {};
  return " data=" + to_hex(data.first(std::min(data.size(), kShownBytes))) +
         (data.size() > kShownBytes ? "..." : "");
}

}  // namespace

std::string describe_without_data(const Mad& mad) {
  const auto kind = kind_of(mad);
  if (!kind) {
    return fmt::format("not a CM message: class={:#04x} version={} method={:#04x} attribute={:#06x}",
                       mad.get(header::management_class), mad.get(header::class_version),
                       mad.get(header::method), mad.get(header::attribute));
  }
  const bool sidr = *kind == Kind::SidrReq || *kind == Kind::SidrRep;
  std::string text =
      fmt::format("{} {}={:#010x}", name_of(*kind), sidr ? "request" : "local", mad.get(header::local_id));
  if (!sidr && *kind != Kind::Req) text += fmt::format(" remote={:#010x}", mad.get(header::remote_id));
  return text + describe_fields(*kind, mad);
}

std::string describe(const Mad& mad) {
  const auto kind = kind_of(mad);
  return describe_without_data(mad) + (kind ? describe_private_data(*kind, mad) : "");
}

std::string describe_service(uint64_t service_id) {
  const auto space = port_space_of(service_id);
  if (!space) return fmt::format("{:#018x}", service_id);
  const char* name = "ipoib";
  if (*space == PortSpace::Tcp) name = "tcp";
  if (*space == PortSpace::Udp) name = "udp";
  if (*space == PortSpace::Ib) name = "ib";
  return fmt::format("{}:{}", name, service_id & 0xffff);
}

std::string_view reject_reason_text(unsigned reason) {
  static constexpr std::array<std::string_view, 36> kReasons{"unknown",
                                                             "no QP available",
                                                             "no EEC available",
                                                             "no resources",
                                                             "timeout",
                                                             "unsupported request",
                                                             "invalid comm ID",
                                                             "invalid comm instance",
                                                             "invalid service ID",
                                                             "invalid transport type",
                                                             "stale connection",
                                                             "RDC does not exist",
                                                             "invalid GID",
                                                             "invalid LID",
                                                             "invalid SL",
                                                             "invalid traffic class",
                                                             "invalid hop limit",
                                                             "invalid packet rate",
                                                             "invalid alternate GID",
                                                             "invalid alternate LID",
                                                             "invalid alternate SL",
                                                             "invalid alternate traffic class",
                                                             "invalid alternate hop limit",
                                                             "invalid alternate packet rate",
                                                             "port and CM redirect",
                                                             "port redirect",
                                                             "invalid MTU",
                                                             "too few responder resources",
                                                             "consumer defined",
                                                             "invalid RNR retry count",
                                                             "duplicate local comm ID",
                                                             "unsupported class version",
                                                             "invalid flow label",
                                                             "invalid alternate flow label",
                                                             "unknown",
                                                             "vendor option not supported"};
  return look_up(kReasons, reason);
}

std::string_view sidr_status_text(unsigned status) {
  return look_up<6>(
      {"success", "service unsupported", "rejected", "no QP", "redirect", "unsupported version"}, status);
}

std::string to_hex(std::span<const uint8_t> bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const uint8_t byte : bytes) {
    text += kDigits[byte >> 4];
    text += kDigits[byte & 15];
  }
  return text;
}

}  // namespace madmux
