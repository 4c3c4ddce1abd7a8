#include "src/server/state_keeper.hpp"

#include "src/base/log.hpp"
#include "src/core/router/records.hpp"

namespace madmux {
namespace {
constexpr Duration kRetryInterval = std::chrono::seconds(10);
}

bool StateKeeper::restore(const SavedState& state, Instant now) {
  size_t restored = 0;
  for (const Table table : kRestoreOrder) {
    for (const SavedRecord& record :
         std::ranges::equal_range(state.records(), table, {}, &SavedRecord::table)) {
      if (!core_.restore(record, state.version(), now)) return false;
      ++restored;
    }
  }
  return restored == state.records().size() && core_.finish_restore(now);
}

Result<> StateKeeper::start_saving() {
  begin_rewrite();
  while (journal_.is_rewriting()) continue_rewrite();
  if (journal_.failure().empty()) return {};
  return fail("{}; make room there, or choose another --runtime-dir", journal_.failure());
}

Instant StateKeeper::advance(Instant now) {
  if (journal_.wants_rewrite()) begin_rewrite();
  if (journal_.is_rewriting()) continue_rewrite();
  if (journal_.is_rewriting()) return now;

  const bool failed = !journal_.failure().empty();
  if (failed != reported_failure_) {
    reported_failure_ = failed;
    next_attempt_ = now + kRetryInterval;
    if (failed)
      log_error("{}; routing goes on, but a restart would lose every connection until there is room",
                journal_.failure());
    if (!failed) log_info("state is being saved again");
  }
  if (!failed) return Instant::max();
  if (now < next_attempt_) return next_attempt_;
  next_attempt_ = now + kRetryInterval;
  begin_rewrite();
  return now;
}

void StateKeeper::begin_rewrite() {
  journal_.begin_rewrite();
  cursor_ = {};
}

void StateKeeper::continue_rewrite() {
  if (!core_.save_some(cursor_)) close_slowly_(journal_.finish_rewrite());
}

}  // namespace madmux
