#include "tools/sim/transcribe.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "proto/describe.hpp"
#include "src/base/text.hpp"
#include "tools/sim/exchange.hpp"

namespace madmux::sim {
namespace {

// Shorter gaps are the hosts' own delays.
constexpr double kShortestSleep = 0.25;

void print_json(const CapturedMessage& message) {
  const Envelope& envelope = message.envelope;
  const auto kind = kind_of(envelope.mad);
  nlohmann::json fields = nlohmann::json::object();
  for (const NamedField* named : kind ? fields_in(envelope.mad, *kind) : std::vector<const NamedField*>{}) {
    nlohmann::json& value = fields[std::string(named->label())] = named->text_in(envelope.mad);
    // Many readers cannot hold a number of 64 bits.
    if (named->is_number() && named->field.bits <= 32) value = envelope.mad.get(named->field);
  }
  const nlohmann::json row{{"number", message.line},
                           {"seconds", message.seconds},
                           {"exchange", printable(message.exchange)},
                           {"from", envelope.source.to_ip_string()},
                           {"to", envelope.destination.to_ip_string()},
                           {"kind", kind ? name_of(*kind) : "none"},
                           {"fields", fields},
                           {"mad", to_hex(envelope.mad.bytes)}};
  fmt::print("{}\n", row.dump());
}

std::vector<Gid> first_speakers(const std::vector<CapturedMessage>& messages) {
  std::set<Gid> known;
  std::vector<Gid> speakers;
  for (const CapturedMessage& message : messages) {
    const bool source_is_new = known.insert(message.envelope.source).second;
    known.insert(message.envelope.destination);
    if (source_is_new) speakers.push_back(message.envelope.source);
  }
  return speakers;
}

// The words that turn `made` into `captured`, apart from the TID.
std::string differences(Mad made, const Mad& captured, Kind kind) {
  made.set(header::tid, captured.get(header::tid));
  std::string words;
  for (const NamedField* named : fields_in(captured, kind)) {
    const std::string text = named->text_in(captured),
                      name(named->short_name.empty() ? named->name : named->short_name);
    if (text == named->text_in(made)) continue;
    const bool is_bytes = named->type == NamedField::Type::Bytes || named->type == NamedField::Type::Data;
    // Bytes that are left out keep their default, so zeros must cover those.
    const std::string value = is_bytes ? fmt::format("{:0<{}}", text, named->text_in(made).size()) : text;
    FieldValues(kind, {{name, Word{value}}}, FieldValues::Use::Send).apply(made);
    words += fmt::format(" {}={}", name, value);
  }
  for (size_t i = 0; i < kMadSize; ++i) {
    if (made.bytes[i] != captured.bytes[i]) words += fmt::format(" @{}={:02x}", i, captured.bytes[i]);
  }
  return words;
}

// What says why a message was sent, and is the same on any day.
std::string telling_fields(const Mad& mad, Kind kind) {
  std::string words;
  for (const NamedField* named : fields_in(mad, kind)) {
    const std::string_view name = named->short_name;
    if (name == "of" || name == "reason" || name == "status" || (name == "service" && is_request(kind)))
      words += fmt::format(" {}={}", name, named->text_in(mad));
  }
  return words;
}

// It keeps an End as the script's run will, and writes down where the capture departs from that.
class Transcriber {
 public:
  Transcriber(const std::vector<CapturedMessage>& messages, std::vector<Gid> played)
      : played_(std::move(played)) {
    for (const CapturedMessage& message : messages) {
      if (const auto qp = qp_of(message.envelope)) users_of_qp_[*qp].insert(message.exchange);
    }
  }

  void write(const CapturedMessage& message) {
    const Envelope& envelope = message.envelope;
    const bool sends = is_played(envelope.source);
    if (!sends && !is_played(envelope.destination)) return;
    const auto kind = kind_of(envelope.mad);
    if (!kind) return fmt::print("# {}: {}\n", message.line, describe(envelope.mad));
    const double gap = message.seconds - std::exchange(seconds_, message.seconds).value_or(message.seconds);
    const Gid own = sends ? envelope.source : envelope.destination;
    const auto [place, is_new] =
        parts_.try_emplace({message.exchange, own}, Part{parts_.size() + 1, {own, kUnknownId}});
    Part& part = place->second;
    if (is_new && !sends && !is_request(*kind))
      return parts_.erase(place),
             fmt::print("# {}, for no known connection: {}\n", message.line, describe(envelope.mad));
    if (is_new) fmt::print("\n# Exchange {}\n", printable(message.exchange));
    if (sends && !is_new && gap >= kShortestSleep) fmt::print("sleep {:.2f}\n", gap);
    const bool repeat = is_repeat(part.last[{sends, *kind}], envelope.mad);
    part.last[{sends, *kind}] = envelope.mad;
    std::string text;
    if (sends) {
      text = repeat ? fmt::format("resend {}", name_of(*kind)) : send(part, envelope, *kind);
    } else {
      part.end.learn(envelope);
      text =
          fmt::format("expect {}{}", name_of(*kind), repeat ? " again" : telling_fields(envelope.mad, *kind));
      if (gap >= kShortestSleep) text += fmt::format(" within={:.0f}", 10 + 2 * gap);
    }
    fmt::print("t.{} {}\n", part.label, text);
  }

 private:
  static constexpr uint32_t kUnknownId = UINT32_MAX;
  using Qp = std::pair<Gid, uint32_t>;
  struct Part {
    size_t label;
    End end;
    std::map<std::pair<bool, Kind>, Mad> last{};
  };

  bool is_played(const Gid& gid) const { return std::ranges::count(played_, gid) > 0; }

  static std::optional<Qp> qp_of(const Envelope& envelope) {
    const auto kind = kind_of(envelope.mad);
    if (kind != Kind::Req && kind != Kind::Rep) return std::nullopt;
    return Qp{envelope.source, envelope.mad.get32(kind == Kind::Req ? req::qpn : rep::qpn)};
  }

  std::string send(Part& part, const Envelope& envelope, Kind kind) {
    End& end = part.end;
    const Mad& mad = envelope.mad;
    std::string text = fmt::format("send {}", name_of(kind));
    if (end.peer_gid.is_zero()) {
      end.peer_gid = envelope.destination;
      if (played_.size() > 1) text += " from=" + envelope.source.to_ip_string();
      text += " to=" + envelope.destination.to_ip_string();
    }
    if (is_request(kind)) text += " service=" + describe_service(end.service_id = mad.get(req::service_id));
    if (end.id == kUnknownId && mad.get(header::local_id) != 0) end.id = mad.get32(header::local_id);
    end.note_sent(mad);
    // The script's run picks its own QP numbers, unless one that comes twice may be the point.
    if (const auto qp = qp_of(envelope); qp && users_of_qp_[*qp].size() > 1)
      text += fmt::format(" qpn={:#x}", qp->second);
    return text + differences(default_message(end, kind).mad, mad, kind);
  }

  std::vector<Gid> played_;
  std::map<Qp, std::set<std::string>> users_of_qp_;
  std::map<std::pair<std::string, Gid>, Part> parts_;
  std::optional<double> seconds_;
};

}  // namespace

void print_decoded(const std::vector<CapturedMessage>& messages, Detail detail) {
  for (const CapturedMessage& message : messages) {
    const Envelope& envelope = message.envelope;
    if (detail == Detail::Json) {
      print_json(message);
      continue;
    }
    fmt::print("{:>4} {:10.6f}  [{}] {} > {}  {}\n", message.line, message.seconds,
               printable(message.exchange), envelope.source.to_ip_string(),
               envelope.destination.to_ip_string(), describe(envelope.mad));
    const auto kind = kind_of(envelope.mad);
    if (detail != Detail::Fields || !kind) continue;
    for (const NamedField* named : fields_in(envelope.mad, *kind))
      fmt::print("       {}={}\n", named->label(), named->text_in(envelope.mad));
  }
}

void print_as_script(const std::vector<CapturedMessage>& messages, std::vector<Gid> played) {
  if (played.empty()) played = first_speakers(messages);
  std::string addresses;
  for (const Gid& gid : played) {
    const auto has_it = [&](const CapturedMessage& message) {
      return message.envelope.source == gid || message.envelope.destination == gid;
    };
    if (std::ranges::none_of(messages, has_it))
      throw std::invalid_argument(gid.to_ip_string() +
                                  " is in none of the messages; --decode shows their addresses");
    addresses += " " + gid.to_ip_string();
  }
  fmt::print("# Made from a capture. Say here what it checks.\npeer t{}\n", addresses);
  Transcriber transcriber(messages, std::move(played));
  for (const CapturedMessage& message : messages) transcriber.write(message);
}

}  // namespace madmux::sim
