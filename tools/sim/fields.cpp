#include "tools/sim/fields.hpp"

#include <fmt/format.h>

#include "proto/describe.hpp"

namespace madmux::sim {
namespace {

using Type = NamedField::Type;
using Fields = std::vector<NamedField>;

constexpr std::array<std::string_view, 3> kAnswered{"REQ", "REP", "other"};

NamedField number(std::string name, Field field, std::string_view short_name = {}) {
  return {std::move(name), short_name, Type::Number, field};
}
NamedField id(std::string name, Field field, std::string_view short_name = {}) {
  return {std::move(name), short_name, Type::Id, field};
}
NamedField area(std::string name, Area place) {
  return {std::move(name), {}, Type::Bytes, {place.offset, place.size}};
}
Field moved(Field field, int bytes) {
  return {static_cast<uint8_t>(field.offset + bytes), field.bits, field.skip};
}

void append(Fields& fields, const Fields& more) { fields.insert(fields.end(), more.begin(), more.end()); }

Fields path_ends(const std::string& which, Field lid) {
  return {number(which + "_local_port_lid", lid),
          number(which + "_remote_port_lid", moved(lid, 2)),
          {which + "_local_port_gid", {}, Type::Gid, {moved(lid, 4).offset, 16}},
          {which + "_remote_port_gid", {}, Type::Gid, {moved(lid, 20).offset, 16}}};
}

Fields path_of_req(bool primary) {
  const std::string which = primary ? "primary" : "alternate";
  const int shift = primary ? 0 : req::alternate_local_lid.offset - req::local_lid.offset;
  Fields fields = path_ends(which, moved(req::local_lid, shift));
  append(
      fields,
      {id(which + "_flow_label", moved(req::flow_label, shift)),
       number(which + "_packet_rate", moved(req::rate, shift)),
       number(which + "_traffic_class", moved(req::traffic_class, shift), primary ? "traffic_class" : ""),
       number(which + "_hop_limit", moved(req::hop_limit, shift)),
       number(which + "_sl", moved(req::service_level, shift)),
       number(which + "_subnet_local", moved(req::subnet_local, shift)),
       number(which + "_local_ack_timeout", moved(req::ack_timeout, shift), primary ? "ack_timeout" : "")});
  return fields;
}

Fields body_of_req() {
  Fields fields{id("vendor_id", req::vendor_id),
                {"service_id", "service", Type::Service, req::service_id},
                id("local_ca_guid", req::ca_guid, "guid"),
                id("local_q_key", req::qkey),
                id("local_qpn", req::qpn, "qpn"),
                number("responder_resources", req::responder_resources),
                id("local_eecn", {60, 24}),
                number("initiator_depth", req::initiator_depth),
                id("remote_eecn", {64, 24}),
                number("remote_cm_response_timeout", req::remote_cm_timeout, "timeout"),
                number("transport_service_type", req::transport, "transport"),
                number("end_to_end_flow_control", req::flow_control),
                id("starting_psn", req::psn, "psn"),
                number("local_cm_response_timeout", req::local_cm_timeout, "local_timeout"),
                number("retry_count", req::retry_count),
                id("partition_key", req::pkey),
                number("path_packet_payload_mtu", req::mtu, "mtu"),
                number("rdc_exists", {74, 1, 4}),
                number("rnr_retry_count", req::rnr_retry_count),
                number("max_cm_retries", req::max_cm_retries, "retries"),
                number("srq", req::srq),
                number("extended_transport_type", req::extended_transport)};
  append(fields, path_of_req(true));
  append(fields, path_of_req(false));
  return fields;
}

Fields body_of_rep() {
  return {id("local_q_key", rep::qkey),
          id("local_qpn", rep::qpn, "qpn"),
          id("vendor_id_high", rep::vendor_id_high),
          id("local_ee_context_number", rep::xrc_qpn),
          id("vendor_id_middle", rep::vendor_id_middle),
          id("starting_psn", rep::psn, "psn"),
          id("vendor_id_low", rep::vendor_id_low),
          number("responder_resources", rep::responder_resources),
          number("initiator_depth", rep::initiator_depth),
          number("target_ack_delay", rep::target_ack_delay),
          number("failover_accepted", rep::failover),
          number("end_to_end_flow_control", rep::flow_control),
          number("rnr_retry_count", rep::rnr_retry_count),
          number("srq", rep::srq),
          id("local_ca_guid", rep::ca_guid, "guid")};
}

Fields body_of_lap() {
  Fields fields{id("remote_qpn_eecn", lap::remote_qpn, "remote_qpn"),
                number("remote_cm_response_timeout", lap::remote_cm_timeout)};
  append(fields, path_ends("alternate", lap::local_lid));
  append(fields, {id("alternate_flow_label", {80, 20}), number("alternate_traffic_class", {83, 8}),
                  number("alternate_hop_limit", {84, 8}), number("alternate_packet_rate", {85, 6, 2}),
                  number("alternate_sl", {86, 4}), number("alternate_subnet_local", {86, 1, 4}),
                  number("alternate_local_ack_timeout", {87, 5})});
  return fields;
}

Fields body_of(Kind kind) {
  switch (kind) {
    case Kind::Req: return body_of_req();
    case Kind::Rep: return body_of_rep();
    case Kind::Lap: return body_of_lap();
    case Kind::Mra:
      return {{"message_mraed", "of", Type::Answered, mra::answered},
              number("service_timeout", mra::service_timeout, "timeout")};
    case Kind::Rej:
      return {{"message_rejected", "of", Type::Answered, rej::answered},
              number("reject_info_length", rej::info_length),
              number("reason", rej::reason, "reason"),
              area("additional_reject_information", rej::info),
              id("", rej::timeout_ca_guid, "guid")};
    case Kind::Dreq: return {id("remote_qpn_eecn", dreq::remote_qpn, "remote_qpn")};
    case Kind::SidrReq:
      return {id("partition_key", sidr_req::pkey),
              {"service_id", "service", Type::Service, sidr_req::service_id}};
    case Kind::SidrRep:
      return {number("status", sidr_rep::status, "status"),
              number("additional_information_length", sidr_rep::info_length),
              id("vendor_id_high", sidr_rep::vendor_id_high),
              id("qpn", sidr_rep::qpn, "qpn"),
              id("vendor_id_low", sidr_rep::vendor_id_low),
              {"service_id", "service", Type::Service, sidr_rep::service_id},
              id("q_key", sidr_rep::qkey, "qkey"),
              area("additional_information", sidr_rep::info)};
    case Kind::Apr:
      return {number("additional_information_length", apr::info_length),
              number("ap_status", apr::status, "status"), area("additional_information", apr::info)};
    case Kind::Rtu:
    case Kind::Drep: break;
  }
  return {};
}

Fields all_of(Kind kind) {
  const bool sidr = kind == Kind::SidrReq || kind == Kind::SidrRep;
  Fields fields{number("base_version", header::base_version),
                number("mgmt_class", header::management_class, "class"),
                number("class_version", header::class_version),
                number("method", header::method, "method"),
                id("mad_status", header::status),
                id("class_specific", {6, 16}),
                id("transaction_id", header::tid, "tid"),
                id("", {12, 32}, "tid_low"),
                id("attribute_id", header::attribute, "attribute"),
                id("attribute_modifier", header::attribute_modifier),
                id(sidr ? "" : "local_communication_id", header::local_id, "local"),
                id(sidr ? "request_id" : "", header::local_id, "request"),
                id(sidr || kind == Kind::Req ? "" : "remote_communication_id", header::remote_id, "remote")};
  append(fields, body_of(kind));
  const Area data = private_data_of(kind);
  if (is_request(kind)) {
    const auto at = [&](Field field) { return moved(field, data.offset); };
    append(fields, {number("ip_major_version", at({0, 4})),
                    number("ip_minor_version", at({0, 4, 4})),
                    number("ip_version", at({1, 4})),
                    number("ip_source_port", at({2, 16})),
                    {"ip_source_address", {}, Type::IpAddress, at({4, 16})},
                    {"ip_destination_address", {}, Type::IpAddress, at({20, 16})}});
  }
  append(fields, {area("private_data", data),
                  {"", "data", Type::Data, {data.offset, data.size}},
                  {"", "text", Type::Text, {data.offset, data.size}}});
  return fields;
}

std::string squeezed(std::string_view name) {
  std::string result;
  for (const char letter : name) {
    if (letter != '_' && letter != '-')
      result += static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  }
  constexpr std::string_view kLong = "communication";
  if (const size_t at = result.find(kLong); at != std::string::npos) result.replace(at, kLong.size(), "comm");
  return result;
}

struct Layout {
  Fields fields;
  std::map<std::string, size_t> by_name;
};

const Layout& layout_of(Kind kind) {
  static std::array<Layout, kKindCount> layouts;
  Layout& layout = layouts[static_cast<size_t>(kind)];
  if (!layout.fields.empty()) return layout;
  layout.fields = all_of(kind);
  for (size_t i = 0; i < layout.fields.size(); ++i) {
    for (const std::string& name : {squeezed(layout.fields[i].name), squeezed(layout.fields[i].short_name)}) {
      if (!name.empty()) layout.by_name[name] = i;
    }
  }
  return layout;
}

Area area_in(const NamedField& named, const Mad& mad) {
  const bool skips = (named.type == Type::Data || named.type == Type::Text) && read_ip_header(mad);
  const size_t header = skips ? IpHeader::kSize : 0;
  return {static_cast<uint8_t>(named.field.offset + header), static_cast<uint8_t>(named.field.bits - header)};
}

}  // namespace

std::string NamedField::text_in(const Mad& mad) const {
  if (is_number()) {
    const uint64_t value = mad.get(field);
    if (type == Type::Service) return describe_service(value);
    if (type == Type::Answered && value < kAnswered.size()) return std::string(kAnswered[value]);
    return type == Type::Id && value != 0 ? fmt::format("{:#x}", value) : std::to_string(value);
  }
  auto bytes = mad.get(area_in(*this, mad));
  if (type == Type::Gid || type == Type::IpAddress) {
    const bool ipv4 = type == Type::IpAddress && std::count(bytes.begin(), bytes.begin() + 12, 0) == 12;
    return (ipv4 ? Gid::from_ipv4(&bytes[12]) : Gid::from_bytes(bytes.data())).to_ip_string();
  }
  if (type == Type::Text) return {bytes.begin(), std::find(bytes.begin(), bytes.end(), 0)};
  while (!bytes.empty() && bytes.back() == 0) bytes = bytes.first(bytes.size() - 1);
  return to_hex(bytes);
}

const NamedField& field_named(Kind kind, const Word& name) {
  const Layout& layout = layout_of(kind);
  if (const auto found = layout.by_name.find(squeezed(name.text)); found != layout.by_name.end())
    return layout.fields[found->second];
  if (name.text.empty()) throw Mistake(name.place, "write FIELD=VALUE without spaces");
  std::string known;
  for (const NamedField& named : layout.fields) known += fmt::format("{}, ", named.label());
  throw Mistake(name.place, fmt::format("{} has no field '{:.100}'; it has {}and @OFFSET", name_of(kind),
                                        name.text, known));
}

std::vector<const NamedField*> fields_in(const Mad& mad, Kind kind) {
  const bool has_ip_header = read_ip_header(mad).has_value();
  std::vector<const NamedField*> fields;
  for (const NamedField& named : layout_of(kind).fields) {
    const bool shown = has_ip_header ? named.type == Type::Data || named.name != "private_data"
                                     : named.type != Type::Data && !named.is_in_ip_header();
    if (shown && (!named.name.empty() || named.type == Type::Data)) fields.push_back(&named);
  }
  return fields;
}

void FieldValues::Value::parse(Use use) {
  if (negated && use == Use::Send) throw Mistake(word.name_place, "only an expectation can have !=");
  const auto one_number = [this](const Word& text) -> uint64_t {
    const auto* answered = std::find(kAnswered.begin(), kAnswered.end(), text.text);
    if (named.type == Type::Answered && answered != kAnswered.end()) return answered - kAnswered.begin();
    return named.type == Type::Service ? parse_service(text) : parse_number(text, named.field.mask());
  };
  if (named.is_number()) {
    const auto [first, last] = use == Use::Expect ? word.ends() : std::pair(word, word);
    least = one_number(first);
    most = one_number(last);
    if (least > most && !word.unknown) reject(word, "a rising range");
  } else if (named.type == Type::Gid || named.type == Type::IpAddress) {
    const Gid gid = parse_gid(word);
    bytes.assign(gid.bytes.begin(), gid.bytes.end());
    if (named.type == Type::IpAddress && gid.is_ipv4()) bytes[10] = bytes[11] = 0;
  } else {
    bytes = named.type == Type::Text ? std::vector<uint8_t>(word.text.begin(), word.text.end())
                                     : parse_bytes(word);
  }
}

void FieldValues::Value::apply(Mad& mad) const {
  if (named.is_number()) return mad.set(named.field, least);
  const Area place = area_in(named, mad);
  const size_t room = name.starts_with('@') ? kMadSize - place.offset : place.size;
  if (bytes.size() > room)
    throw Mistake(word.place, fmt::format("{} bytes do not fit: there is room for {}", bytes.size(), room));
  std::copy(bytes.begin(), bytes.end(), &mad.bytes[place.offset]);
}

bool FieldValues::Value::is_met(const Mad& mad) const {
  if (named.is_number()) return (mad.get(named.field) >= least && mad.get(named.field) <= most) != negated;
  const auto rest = std::span(mad.bytes).subspan(area_in(named, mad).offset);
  return (bytes.size() <= rest.size() && std::equal(bytes.begin(), bytes.end(), rest.begin())) != negated;
}

FieldValues::FieldValues(Kind kind, const Options& options, Use use) : kind_(kind) {
  for (const auto& [key, word] : options) {
    const bool negated = key.ends_with('!');
    const Word name{key.substr(0, key.size() - (negated ? 1 : 0)), word.name_place};
    Value value{.name = name.text, .word = word, .negated = negated};
    if (key.starts_with('@')) {
      value.named = area(name.text, {static_cast<uint8_t>(parse_number(name.part(1), kMadSize - 1)), 0});
    } else {
      value.named = field_named(kind, name);
    }
    value.parse(use);
    if (key.starts_with('@')) {
      value.named.field.bits = static_cast<uint8_t>(std::min<size_t>(value.bytes.size(), UINT8_MAX));
    }
    if (!value.named.is_number()) {
      Mad blank;
      value.apply(blank);  // refuses what fits in no message of the kind
    }
    values_.push_back(std::move(value));
  }
  // Where `data` and `text` go depends on the IP header, so they are placed before a long name can spoil it.
  std::stable_partition(values_.begin(), values_.end(), [](const Value& value) {
    return value.name.starts_with('@') || value.name == value.named.short_name;
  });
}

void FieldValues::apply(Mad& mad) const {
  for (const Value& value : values_) value.apply(mad);
}

std::optional<std::string> FieldValues::first_unmet(const Mad& mad) const {
  for (const Value& value : values_) {
    if (!value.is_met(mad))
      return fmt::format("{}{}={}", value.name, value.negated ? "!" : "", value.word.text);
  }
  return std::nullopt;
}

std::vector<Comparison> FieldValues::compare(const Mad& mad) const {
  const auto kind = kind_of(mad);
  std::vector<Comparison> rows;
  for (const Value& value : values_) {
    // A number is shown as the received one is, whatever base the script has used.
    Mad wanted;
    if (value.named.is_number()) value.apply(wanted);
    const bool one_number = value.named.is_number() && value.least == value.most;
    rows.push_back(
        {value.named.name.empty() ? value.name : value.named.name,
         (value.negated ? "not " : "") + (one_number ? value.named.text_in(wanted) : value.word.text),
         kind == kind_ ? value.named.text_in(mad) : "", kind == kind_ && !value.is_met(mad)});
  }
  if (!kind) return rows;
  for (const NamedField* named : fields_in(mad, *kind)) {
    const std::string name(named->label()), text = named->text_in(mad);
    const bool listed = kind == kind_ && std::ranges::count(rows, name, &Comparison::field) > 0;
    const bool in_header = named->field.offset < header::local_id.offset && named->short_name != "tid";
    if (!listed && !in_header && text != named->text_in({})) rows.push_back({name, "", text});
  }
  return rows;
}

}  // namespace madmux::sim
