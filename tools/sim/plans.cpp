#include "tools/sim/plans.hpp"

#include <fmt/format.h>

#include "proto/describe.hpp"

namespace madmux::sim {
namespace {

constexpr uint16_t kUsualPort = 7471;

std::optional<Outgoing> read_model(const Word& like, Kind kind, Recordings& recordings) {
  const size_t colon = like.text.rfind(':');
  if (colon == std::string::npos) throw Mistake(like.place, "write: like=FILE:LINE");
  const size_t line = parse_number(like.part(colon + 1));
  const auto* messages = recordings.read(like.part(0, colon));
  if (!messages) return Outgoing{End{}.make(kind)};
  for (const CapturedMessage& message : *messages) {
    if (message.line == line && kind_of(message.envelope.mad) == kind)
      return Outgoing{message.envelope, message.frame};
  }
  throw Mistake(like.place, fmt::format("{} holds no {}", like.text, name_of(kind)));
}

TimeRange parse_interval(const Word& word) {
  if (word.text.find("..") == std::string::npos) reject(word, "a range of times, LEAST..MOST");
  return parse_time_range(word);
}

}  // namespace

SendPlan SendPlan::parse(Kind kind, Statement statement, Recordings& recordings) {
  SendPlan plan{.kind = kind,
                .reply = statement.take("reply", parse_frame_error).value_or(FrameError::Ok),
                .every = statement.take("every", parse_seconds).value_or(Wait{}),
                .from = statement.take("from", parse_gid)};
  if (const auto like = statement.take("like")) plan.model = read_model(*like, kind, recordings);
  if (const auto to = statement.take("to"))
    plan.to = is_request(kind) ? parse_gid_range(*to) : GidRange{parse_gid(*to), 1};
  if (is_request(kind)) {
    if (plan.to.count == 0 && !plan.model) throw std::invalid_argument("a request needs to=GID");
    if (plan.to.count == 0) plan.to = {plan.model->envelope.destination, 1};
    plan.service_id = plan.model
                          ? plan.model->envelope.mad.get(req::service_id)
                          : ip_service_id(kind == Kind::Req ? PortSpace::Tcp : PortSpace::Udp, kUsualPort);
    for (const char* name : {"service", "service_id"})
      plan.service_id = statement.take(name, parse_service).value_or(plan.service_id);
    plan.count = statement.take("count", parse_count).value_or(1);
  }
  plan.fields = FieldValues(kind, statement.options, FieldValues::Use::Send);
  Mad sample = End{.service_id = plan.service_id}.make(kind).mad;
  plan.fields.apply(sample);  // the IP header leaves less room
  return plan;
}

Timing Timing::parse(Statement& statement, const Variables& variables) {
  Timing timing{statement.take("within", parse_seconds), statement.take("after", parse_seconds)};
  if (const auto before = statement.take("before")) {
    timing.before = parse_seconds(*before);
    if (timing.before < timing.after && !before->unknown) reject(*before, "later than after=");
  }
  if (const auto since = statement.take("since")) {
    const Variable& variable = variables.get(*since);
    if (!variable.message) reject(*since, "a message from as=, or a moment from mark");
    if (!timing.after && !timing.before) throw Mistake(since->name_place, "since= needs after= or before=");
    timing.since = variable.message->time;
  }
  return timing;
}

// `usual` is the end of the script's timeout, counted from now.
Clock::time_point Timing::deadline(Clock::time_point usual, Clock::time_point previous) const {
  const auto now = Clock::now(), start = since.value_or(previous);
  if (before) return within ? std::min(now + *within, start + *before) : start + *before;
  if (within) return now + *within;
  return after ? usual + std::max(Wait{}, start + *after - now) : usual;
}

void Timing::check(std::string_view what, Clock::time_point came, Clock::time_point previous) const {
  const Wait took = came - since.value_or(previous);
  const bool early = after && took < *after;
  if (!early && !(before && took > *before)) return;
  throw std::runtime_error(fmt::format("{} came after {:.3f} s, which is {} than {:.3f} s", what,
                                       seconds_in(took), early ? "sooner" : "later",
                                       seconds_in(early ? *after : *before)));
}

ExpectPlan ExpectPlan::parse(Kind kind, bool again, Statement statement, const Variables& variables) {
  ExpectPlan plan{
      .kind = kind,
      .timing = Timing::parse(statement, variables),
      .from = statement.take("from", parse_gid),
      .to = statement.take("to", parse_gid),
      .repeats = statement.take("repeats", [](const Word& word) { return parse_number(word, 1 << 20); }),
      .interval = statement.take("interval", parse_interval),
      .silence = statement.take("for", parse_seconds)};
  if ((plan.interval || plan.silence) && !plan.repeats)
    throw std::invalid_argument("interval= and for= need repeats=");
  if (is_request(kind) && !again) plan.new_requests = statement.take("count", parse_count).value_or(1);
  plan.fields = FieldValues(kind, statement.options, FieldValues::Use::Expect);
  return plan;
}

void ExpectPlan::check(const Envelope& envelope) const {
  const auto got = kind_of(envelope.mad);
  const bool from_differs = from && from != envelope.source, to_differs = to && to != envelope.destination;
  std::optional<std::string> unmet;
  if (got != kind) unmet = name_of(kind);
  if (!unmet && from_differs) unmet = "from=" + from->to_ip_string();
  if (!unmet && to_differs) unmet = "to=" + to->to_ip_string();
  if (!unmet) unmet = fields.first_unmet(envelope.mad);
  if (!unmet) return;

  std::vector<Comparison> rows{
      {"kind", std::string(name_of(kind)), std::string(got ? name_of(*got) : "none"), got != kind},
      {"from", from ? from->to_ip_string() : "", envelope.source.to_ip_string(), from_differs},
      {"to", to ? to->to_ip_string() : "", envelope.destination.to_ip_string(), to_differs}};
  for (Comparison& row : fields.compare(envelope.mad)) rows.push_back(std::move(row));
  throw Mismatch(fmt::format("expected {}, and {} sent: {}", *unmet, envelope.source.to_ip_string(),
                             describe(envelope.mad)),
                 std::move(rows));
}

}  // namespace madmux::sim
