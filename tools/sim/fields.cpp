#include "tools/sim/fields.hpp"

#include <fmt/format.h>

#include "tools/sim/capture.hpp"

namespace madmux::sim {
namespace {

struct NamedField {
  std::string_view name;
  std::optional<Kind> kind;  // unset for the header
  Field field;
};

constexpr NamedField kFields[] = {
    {"class", {}, header::management_class},
    {"method", {}, header::method},
    {"attribute", {}, header::attribute},
    {"tid", {}, header::tid},
    {"local", {}, header::local_id},
    {"request", {}, header::local_id},
    {"remote", {}, header::remote_id},
    {"service", Kind::Req, req::service_id},
    {"guid", Kind::Req, req::ca_guid},
    {"qpn", Kind::Req, req::qpn},
    {"psn", Kind::Req, req::psn},
    {"mtu", Kind::Req, req::mtu},
    {"traffic_class", Kind::Req, req::traffic_class},
    {"transport", Kind::Req, req::transport},
    {"timeout", Kind::Req, req::remote_cm_timeout},
    {"local_timeout", Kind::Req, req::local_cm_timeout},
    {"ack_timeout", Kind::Req, req::ack_timeout},
    {"retries", Kind::Req, req::max_cm_retries},
    {"of", Kind::Mra, mra::answered},
    {"timeout", Kind::Mra, mra::service_timeout},
    {"of", Kind::Rej, rej::answered},
    {"reason", Kind::Rej, rej::reason},
    {"guid", Kind::Rep, rep::ca_guid},
    {"qpn", Kind::Rep, rep::qpn},
    {"psn", Kind::Rep, rep::psn},
    {"remote_qpn", Kind::Dreq, dreq::remote_qpn},
    {"service", Kind::SidrReq, sidr_req::service_id},
    {"status", Kind::SidrRep, sidr_rep::status},
    {"qpn", Kind::SidrRep, sidr_rep::qpn},
    {"qkey", Kind::SidrRep, sidr_rep::qkey},
    {"status", Kind::Apr, apr::status},
};

void set_bytes(Mad& mad, size_t offset, const std::vector<uint8_t>& bytes) {
  if (bytes.size() > kMadSize - offset)
    throw std::invalid_argument(
        fmt::format("{} bytes do not fit: there is room for {}", bytes.size(), kMadSize - offset));
  std::copy(bytes.begin(), bytes.end(), &mad.bytes[offset]);
}

std::vector<uint8_t> hex_value(const std::string& value) {
  if (auto bytes = parse_hex(value)) return *bytes;
  throw std::invalid_argument(fmt::format("'{}' is not bytes in hex", value));
}

uint64_t number_value(const NamedField& named, const std::string& value) {
  if (named.name == "service") return parse_service(value);
  if (named.name == "of" && value == "REQ") return static_cast<uint8_t>(Answered::Req);
  if (named.name == "of" && value == "REP") return static_cast<uint8_t>(Answered::Rep);
  if (named.name == "of" && value == "other") return static_cast<uint8_t>(Answered::Other);
  return parse_number(value, named.field.mask());
}

void set_field(Mad& mad, Kind kind, const std::string& name, const std::string& value) {
  const size_t data_offset = private_data_of(kind).offset + (read_ip_header(mad) ? IpHeader::kSize : 0);
  if (name == "data") return set_bytes(mad, data_offset, hex_value(value));
  if (name == "text") return set_bytes(mad, data_offset, {value.begin(), value.end()});
  if (name.starts_with('@'))
    return set_bytes(mad, parse_number(name.substr(1), kMadSize - 1), hex_value(value));
  std::string known;
  for (const NamedField& named : kFields) {
    if (named.kind.value_or(kind) != kind) continue;
    if (named.name == name) return mad.set(named.field, number_value(named, value));
    known += fmt::format("{}, ", named.name);
  }
  throw std::invalid_argument(
      fmt::format("{} has no field '{}'; it has {}data, text and @OFFSET", name_of(kind), name, known));
}

}  // namespace

void set_fields(Mad& mad, Kind kind, const Options& fields) {
  for (const auto& [name, value] : fields) set_field(mad, kind, name, value);
}

std::optional<std::string> first_unmet_field(const Mad& mad, Kind kind, const Options& fields) {
  for (const auto& [name, value] : fields) {
    Mad wanted = mad;
    set_field(wanted, kind, name, value);
    if (wanted != mad) return fmt::format("{}={}", name, value);
  }
  return std::nullopt;
}

}  // namespace madmux::sim
