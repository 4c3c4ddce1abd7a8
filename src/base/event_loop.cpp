#include "src/base/event_loop.hpp"

#include <system_error>
#include <utility>

namespace madmux {

EventLoop::EventLoop() {
  if (const int error = uv_loop_init(&loop_)) {
    throw std::system_error(-error, std::generic_category(), "cannot start an event loop");
  }
}

EventLoop::~EventLoop() {
  // Lets closing handles finish. A pending stop request ends the first run early.
  uv_run(&loop_, UV_RUN_NOWAIT);
  uv_run(&loop_, UV_RUN_NOWAIT);
  uv_loop_close(&loop_);
}

FdWatch::FdWatch(EventLoop& loop, int fd, Callback callback, int events) : LoopHandle(std::move(callback)) {
  if (const int error = uv_poll_init(loop.get(), handle(), fd)) {
    throw std::system_error(-error, std::generic_category(), "cannot watch a descriptor");
  }
  watch(events);
}

void FdWatch::watch(int events) {
  if (events == events_) return;
  events_ = events;
  uv_poll_start(handle(), events, [](uv_poll_t* poll, int status, int occurred) {
    call(poll, status < 0 ? kBroken : occurred);
  });
}

Timer::Timer(EventLoop& loop, Callback callback) : LoopHandle(std::move(callback)) {
  uv_timer_init(loop.get(), handle());
}

void Timer::start(std::chrono::nanoseconds delay, std::chrono::milliseconds repeat) {
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(delay).count();
  uv_update_time(handle()->loop);
  uv_timer_start(handle(), call, std::max<int64_t>(milliseconds, 0), repeat.count());
}

SignalWatch::SignalWatch(EventLoop& loop, int signal, Callback callback) : LoopHandle(std::move(callback)) {
  uv_signal_init(loop.get(), handle());
  uv_signal_start(
      handle(), [](uv_signal_t* watch, int) { call(watch); }, signal);
}

Mailbox::Mailbox(EventLoop& loop) : LoopHandle([this] { run_pending(); }) {
  uv_async_init(loop.get(), handle(), call);
}

void Mailbox::post(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  uv_async_send(handle());
}

std::vector<std::function<void()>> Mailbox::take_pending() {
  const std::lock_guard lock(mutex_);
  return std::exchange(tasks_, {});
}

void Mailbox::run_pending() {
  for (const auto& task : take_pending()) task();
}

}  // namespace madmux
