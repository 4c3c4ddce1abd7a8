#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "src/base/unique_fd.hpp"

namespace madmux {

// Lets a loop's owner make a call that is nearly always quick, but may block. If it does, another thread runs
// the loop meanwhile. While calls are quick and frequent, that thread never wakes.
class Deputy {
 public:
  // The loop stands still for at most this long.
  static constexpr std::chrono::milliseconds kLongestStall{4};

  // `take_turn` runs the loop once, and returns false if it has ended. `interrupt` ends that turn's waiting.
  Deputy(std::function<bool()> take_turn, std::function<void()> interrupt);
  Deputy(const Deputy&) = delete;
  Deputy& operator=(const Deputy&) = delete;
  ~Deputy() { stop(); }

  // These are the owner's.
  bool start();  // false for lack of a thread or a descriptor
  void stop();
  // Between these two, the owner may touch nothing that belongs to the loop.
  void leave(std::chrono::steady_clock::time_point now);
  bool come_back();  // true if the deputy has stood in

 private:
  enum class State { Present, Away, StandingIn, Recalled, Stopping };

  void run();
  void set_alarm(std::chrono::nanoseconds delay);

  std::function<bool()> take_turn_;
  std::function<void()> interrupt_;
  UniqueFd alarm_;
  std::chrono::steady_clock::time_point alarm_at_{};  // at the earliest
  std::mutex mutex_;
  std::condition_variable changed_;
  State state_ = State::Present;
  std::thread thread_;
};

}  // namespace madmux
