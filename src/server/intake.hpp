#pragma once

#include <ctime>
#include <optional>
#include <thread>
#include <utility>

#include "src/core/common/types.hpp"

namespace madmux {

// Knows up to when the worker has read all that has arrived. Timers expire by that time and not by the clock:
// after a stop or a starvation, the answers that they wait for may be in the sockets already.
class Intake {
 public:
  // A reader has used up its share of this turn, and may have left something.
  void note_backlog() { has_backlog_ = true; }

  // `work_time` tells how much processor time the thread has used, and is asked only during a backlog.
  Instant end_turn(Instant now, Duration (*work_time)() = thread_time) {
    // This turn's poll came after the last turn's end, but how long before `now` nobody knows.
    const Instant polled = std::exchange(last_turn_, now);
    if (!std::exchange(has_backlog_, false)) {
      backlog_.reset();
      return read_until_ = polled;
    }
    const Duration worked = work_time();
    if (backlog_ && backlog_->thread != std::this_thread::get_id()) backlog_.reset();  // another's clock
    if (backlog_ && worked - backlog_->work_time < kLongestCatchUp) return read_until_;
    if (backlog_) read_until_ = backlog_->since;
    backlog_ = {now, worked, std::this_thread::get_id()};
    return read_until_;
  }

 private:
  // A flood must not stop the timers. This is about what the kernel's queue for a port takes to read.
  static constexpr Duration kLongestCatchUp = std::chrono::seconds(1);

  static Duration thread_time() {
    timespec time{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
  }

  struct Backlog {
    Instant since;
    Duration work_time;
    std::thread::id thread;
  };
  std::optional<Backlog> backlog_;
  Instant last_turn_{}, read_until_{};
  bool has_backlog_ = false;
};

}  // namespace madmux
