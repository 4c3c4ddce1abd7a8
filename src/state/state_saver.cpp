#include "src/state/state_saver.hpp"

#include <algorithm>

namespace madmux {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLookInterval = 1s;
// The first failure in a while is answered at once: it may have freed the room that a rewrite needs.
constexpr Duration kShortestPause = 250ms, kLongestPause = 8s, kForgottenAfter = 60s;

}  // namespace

void StateSaver::start(Instant now) {
  journal_.write_held();
  if (!journal_.is_saving()) save_at_once();
  journal_.begin_serving();
  note_failures(now);
  report_health();
}

void StateSaver::stop() {
  journal_.verify();
  if (!journal_.is_saving()) save_at_once();
  report_health();
}

void StateSaver::save_at_once() {
  if (!journal_.is_rewriting()) begin_rewrite();
  while (journal_.is_rewriting()) continue_rewrite();
}

Instant StateSaver::advance(Instant now, bool room_is_short) {
  if (now >= next_look_) {
    next_look_ = now + kLookInterval;
    journal_.verify();
  }
  note_failures(now);
  report_health();
  const bool due = !journal_.is_saving() || !journal_.problem().empty() || journal_.wants_rewrite() ||
                   (room_is_short && journal_.is_worth_rewriting());
  if (!journal_.is_rewriting()) {
    if (!due) return next_look_;
    if (now < next_attempt_) return std::min(next_look_, next_attempt_);
    begin_rewrite();
  }
  if (journal_.is_rewriting()) continue_rewrite();
  return now;
}

void StateSaver::begin_rewrite() {
  journal_.begin_rewrite();
  at_start_ = true;
}

void StateSaver::continue_rewrite() {
  if (journal_.restate([this] { return owner_.save_some(std::exchange(at_start_, false)); })) return;
  if (auto old = journal_.finish_rewrite(); old && close_slowly_) close_slowly_(std::move(old));
}

void StateSaver::note_failures(Instant now) {
  if (std::exchange(failures_seen_, journal_.failures()) == journal_.failures()) return;
  if (now - std::exchange(last_failure_, now) > kForgottenAfter) pause_ = {};
  next_attempt_ = now + pause_;
  pause_ = std::clamp(2 * pause_, kShortestPause, kLongestPause);
}

void StateSaver::report_health() {
  Health health = journal_.problem().empty() ? Health::Saving : Health::NotCompacting;
  if (!journal_.is_saving())
    health = journal_.has_left_stale_file() ? Health::StaleFileLeft : Health::NotSaving;
  if (std::exchange(reported_, health) == health) return;
  const std::string& problem = journal_.problem();
  switch (health) {
    case Health::Saving: return owner_.report(LogLevel::Info, "state is being saved again");
    case Health::NotCompacting:
      return owner_.report(
          LogLevel::Warning,
          fmt::format("cannot compact {}. State is still saved, in a file that grows", problem));
    case Health::NotSaving:
      return owner_.report(LogLevel::Error,
                           fmt::format("cannot save state in {}. Routing goes on, but a restart may lose "
                                       "every connection until saving resumes by itself",
                                       problem));
    case Health::StaleFileLeft:
      return owner_.report(LogLevel::Error,
                           fmt::format("cannot save state in {}. That file is out of date, and cannot be "
                                       "marked or removed: remove it before a restart",
                                       problem));
  }
}

SavingStatus StateSaver::status() const {
  return {journal_.is_saving(), journal_.problem(), journal_.failures(), journal_.size_bytes()};
}

}  // namespace madmux
