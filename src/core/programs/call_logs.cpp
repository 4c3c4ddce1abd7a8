#include "src/core/programs/call_logs.hpp"

namespace madmux::cm {
namespace {

// As many as the library has calls under way, so that it never runs out while the daemon keeps up.
constexpr uint64_t kRangeSize = 16'384;

}  // namespace

void CallLogs::record(ClientId context, const Outcome& outcome) {
  CallLog& log = edit(context);
  log.last_sequence = outcome.sequence;
  std::erase_if(log.outcomes, [&](const Outcome& old) {
    return outcome.sequence - old.sequence - 1 >= library::kCallsPerDatagramMax - 1;
  });
  if (outcome.made != 0 || outcome.status != 0) log.outcomes.push_back(outcome);
}

Outcome CallLogs::recall(ClientId context, uint64_t sequence) const {
  const auto& outcomes = of(context).outcomes;
  const auto found = std::ranges::find(outcomes, sequence, &Outcome::sequence);
  return found == outcomes.end() ? Outcome{sequence} : *found;
}

library::Range CallLogs::new_range() {
  const Id first = numbers_.next(kRangeSize);
  return {first, first + kRangeSize};
}

void CallLogs::reserve_ids(ClientId context) {
  if (of(context).ids.end != 0) return;
  CallLog& log = edit(context);
  log.ids = new_range();
  log.spare_ids = new_range();
}

bool CallLogs::use_id(ClientId context, Id id) {
  if (id == 0 || id != of(context).ids.first) return false;
  CallLog& log = edit(context);
  if (++log.ids.first == log.ids.end) log.ids = std::exchange(log.spare_ids, new_range());
  return true;
}

void CallLogs::check(Flaws& flaws, const Contexts& contexts) {
  const auto is_given = [this](const library::Range& range) {
    return range.first != 0 && range.first < range.end && numbers_.has_given(range.end - 1);
  };
  logs_.check(flaws, [&](ClientId context, const CallLog& log) -> BrokenRule {
    if (!contexts.all().contains(context)) return "its context is missing";
    if (log.outcomes.size() > library::kCallsPerDatagramMax) return "it has too many outcomes";
    const bool has_none = log.ids.first == 0 && log.ids.end == 0;
    return has_none || (is_given(log.ids) && is_given(log.spare_ids))
               ? kSound
               : "its numbers for new IDs were never given out";
  });
}

}  // namespace madmux::cm
