#include "src/base/deputy.hpp"

#include <sys/timerfd.h>

#include <utility>

#include "src/base/process.hpp"

namespace madmux {

Deputy::Deputy(std::function<bool()> take_turn, std::function<void()> interrupt)
    : take_turn_(std::move(take_turn)),
      interrupt_(std::move(interrupt)),
      alarm_(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) {}

bool Deputy::start() {
  try {
    if (alarm_) thread_ = std::thread([this] { run(); });
  } catch (const std::system_error&) {
    return false;
  }
  return thread_.joinable();
}

void Deputy::stop() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    state_ = State::Stopping;
  }
  set_alarm(std::chrono::nanoseconds(1));
  thread_.join();
}

void Deputy::set_alarm(std::chrono::nanoseconds delay) {
  itimerspec once{};
  once.it_value.tv_nsec = static_cast<long>(delay.count());
  ::timerfd_settime(alarm_.get(), 0, &once, nullptr);
}

// Setting the alarm is dear, so one that is far enough off serves the next calls too.
void Deputy::leave(std::chrono::steady_clock::time_point now) {
  const std::lock_guard lock(mutex_);
  state_ = State::Away;
  if (alarm_at_ - now >= kLongestStall / 2) return;
  alarm_at_ = now + kLongestStall;
  set_alarm(kLongestStall);
}

bool Deputy::come_back() {
  std::unique_lock lock(mutex_);
  if (state_ == State::Away) {
    state_ = State::Present;
    return false;
  }
  state_ = State::Recalled;
  changed_.notify_one();
  interrupt_();
  changed_.wait(lock, [this] { return state_ == State::Present; });
  return true;
}

void Deputy::run() {
  become_helper_thread("madmux-deputy");
  for (;;) {
    uint64_t rings = 0;
    if (::read(alarm_.get(), &rings, sizeof rings) < 0) continue;
    std::unique_lock lock(mutex_);
    alarm_at_ = {};  // an owner that was held up may come with a time from before it rang
    if (state_ == State::Stopping) return;
    if (state_ != State::Away) continue;
    state_ = State::StandingIn;
    for (bool goes_on = true; goes_on && state_ == State::StandingIn; lock.lock()) {
      lock.unlock();
      goes_on = take_turn_();
    }
    changed_.wait(lock, [this] { return state_ == State::Recalled; });
    state_ = State::Present;
    changed_.notify_one();
  }
}

}  // namespace madmux
