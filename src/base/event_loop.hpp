#pragma once

// libuv handles with destructors. Any of them may be destroyed from inside its own callback, and all must
// be destroyed before their loop.

#include <uv.h>

#include <chrono>
#include <functional>
#include <mutex>
#include <vector>

namespace madmux {

inline auto monotonic_now() { return std::chrono::steady_clock::now(); }

class EventLoop {
 public:
  EventLoop();
  ~EventLoop();
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;

  void run() { uv_run(&loop_, UV_RUN_DEFAULT); }
  void run_once() { uv_run(&loop_, UV_RUN_ONCE); }  // waits, unless stop() is called before that
  void stop() { uv_stop(&loop_); }
  uv_loop_t* get() { return &loop_; }

 private:
  uv_loop_t loop_{};
};

// Owns a handle and its callback until libuv has finished closing the handle.
template <typename Uv, typename... Args>
class LoopHandle {
 public:
  using Callback = std::function<void(Args...)>;
  LoopHandle(const LoopHandle&) = delete;
  LoopHandle& operator=(const LoopHandle&) = delete;

 protected:
  explicit LoopHandle(Callback callback) : shared_(new Shared{{}, std::move(callback)}) {
    shared_->handle.data = shared_;
  }
  ~LoopHandle() {
    auto* closing = reinterpret_cast<uv_handle_t*>(handle());
    if (!closing->loop) {  // its initialisation failed
      delete shared_;
      return;
    }
    uv_close(closing, [](uv_handle_t* closed) { delete static_cast<Shared*>(closed->data); });
  }
  Uv* handle() const { return &shared_->handle; }
  static void call(Uv* handle, Args... args) { static_cast<Shared*>(handle->data)->callback(args...); }

 private:
  struct Shared {
    Uv handle;
    Callback callback;
  };
  Shared* shared_;
};

// Level-triggered. It makes `fd` non-blocking, and must be destroyed before `fd` is closed.
class FdWatch : LoopHandle<uv_poll_t, int> {
 public:
  static constexpr int kReadable = UV_READABLE, kWritable = UV_WRITABLE;
  static constexpr int kHungUp = UV_PRIORITIZED;     // alone, on a socket that has no urgent data
  static constexpr int kEndOfInput = UV_DISCONNECT;  // also while some is unread
  static constexpr int kBroken = 0x100;              // POLLERR, after which the watch has stopped

  // The callback gets the events that occurred.
  FdWatch(EventLoop& loop, int fd, Callback callback, int events = kReadable);
  void watch(int events);  // 0 pauses

 private:
  int events_ = 0;
};

class Timer : LoopHandle<uv_timer_t> {
 public:
  Timer(EventLoop& loop, Callback callback);
  void start(std::chrono::nanoseconds delay, std::chrono::milliseconds repeat = {});
  void stop() { uv_timer_stop(handle()); }
  bool is_running() const { return uv_is_active(reinterpret_cast<uv_handle_t*>(handle())) != 0; }
};

class SignalWatch : LoopHandle<uv_signal_t> {
 public:
  SignalWatch(EventLoop& loop, int signal, Callback callback);
};

// Runs tasks from any thread on the loop's thread, in order. Posters bound what they have in it.
class Mailbox : LoopHandle<uv_async_t> {
 public:
  explicit Mailbox(EventLoop& loop);
  void post(std::function<void()> task);
  // From the loop's thread, or while the loop does not run.
  void run_pending();
  void discard_pending() { take_pending(); }

 private:
  std::vector<std::function<void()>> take_pending();

  std::mutex mutex_;
  std::vector<std::function<void()>> tasks_;
};

}  // namespace madmux
