#include "tools/sim/replay.hpp"

#include <fmt/format.h>

#include "tools/sim/exchange.hpp"

namespace madmux::sim {

ReplayPlan ReplayPlan::parse(Statement statement, Recordings& recordings, AddressMap map) {
  statement.expect_words(2, SIZE_MAX, "replay FILE [EXCHANGE...] [map=OLD=NEW,...] [pace=captured]");
  ReplayPlan plan{statement.words[1].text};
  for (const auto& [from, to] : statement.take("map", parse_address_map).value_or(AddressMap{}))
    map[from] = to;
  if (const auto pace = statement.take("pace")) {
    plan.timed = pace->text == "captured";
    if (!plan.timed && pace->text != "fast") reject(*pace, "captured or fast");
  }
  statement.expect_no_options();
  if (const auto* all = recordings.read(statement.words[1]))
    plan.messages = choose_messages(*all, plan.path, std::span(statement.words).subspan(2), map);
  return plan;
}

void ReplayPlan::check_ends(const std::function<bool(const Gid&)>& is_played) const {
  for (const CapturedMessage& message : messages) {
    const Envelope& captured = message.envelope;
    if (is_played(captured.source) || is_played(captured.destination)) continue;
    throw std::invalid_argument(
        fmt::format("{}:{}: needs a guest or peer that has {} or {}, or else map=OLD=NEW", path, message.line,
                    captured.source.to_ip_string(), captured.destination.to_ip_string()));
  }
}

void replay(Stage& stage, const ReplayPlan& plan) {
  plan.check_ends([&](const Gid& gid) { return stage.owner_of(gid) != nullptr; });
  std::map<std::pair<std::string, Gid>, ReplayedEnd> ends;
  const CapturedMessage* previous = nullptr;
  for (const CapturedMessage& message : plan.messages) {
    const Envelope& captured = message.envelope;
    Actor *sender = stage.owner_of(captured.source), *receiver = stage.owner_of(captured.destination);
    const double gap =
        previous && message.seconds > previous->seconds ? message.seconds - previous->seconds : 0;
    const auto pause =
        std::chrono::duration_cast<Wait>(std::chrono::duration<double>(plan.timed ? std::min(gap, 1e6) : 0));
    previous = &message;
    if (sender) {
      stage.pause(pause);
      Outgoing outgoing{captured, message.frame};
      outgoing.envelope.mad = ends[{message.exchange, captured.source}].outgoing(captured.mad);
      stage.send(*sender, outgoing);
    }
    // A CM drops one of another version or attribute, so that nobody can expect it.
    const auto kind = kind_of(captured.mad);
    if (!receiver || !kind) continue;
    const Envelope actual = next_stray(stage, *receiver, *kind, stage.deadline({}) + pause).envelope;
    ExpectPlan{.kind = *kind, .from = captured.source, .to = captured.destination}.check(actual);
    const std::string difference =
        ends[{message.exchange, captured.destination}].incoming(captured.mad, actual.mad);
    if (sender && !difference.empty())
      throw std::runtime_error(
          fmt::format("{}:{} changed on its way: {}", plan.path, message.line, difference));
  }
}

}  // namespace madmux::sim
