#include "tools/sim/scheduler.hpp"

#include <poll.h>
#include <sys/epoll.h>

#include <thread>

#include "src/base/result.hpp"

namespace madmux::sim {

Scheduler::Scheduler() : epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw std::runtime_error("cannot make an epoll descriptor: " + errno_text());
}

void Scheduler::watch(int fd, Job on_readable) {
  epoll_event event{EPOLLIN, {.fd = fd}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0)
    throw std::runtime_error("cannot watch a socket: " + errno_text());
  watchers_[fd] = std::move(on_readable);
}

// True if there may be more.
bool Scheduler::take_in() {
  std::array<epoll_event, 64> events;
  const int ready = ::epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (int i = 0; i < ready; ++i) watchers_.at(events[i].data.fd)();
  const bool more = fabric_ && fabric_->drain();
  // After the sockets, since an answer stops a resend; and last, since what a timer sends may be answered.
  bool fired = false;
  for (const auto now = Clock::now(); !timers_.empty() && timers_.begin()->first <= now; fired = true)
    timers_.extract(timers_.begin()).mapped()();
  return more || fired;
}

void Scheduler::sleep() {
  Clock::time_point until = Clock::now() + std::chrono::minutes(1);
  if (!timers_.empty()) until = std::min(until, timers_.begin()->first);
  for (const Task* task : waiting_) until = std::min(until, task->deadline);
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now()).count();
  pollfd fds[] = {{epoll_.get(), POLLIN, 0}, {fabric_ ? fabric_->fd() : -1, POLLIN, 0}};
  ::poll(fds, 2, static_cast<int>(std::max<int64_t>(left, 0)));
}

// To the task that has waited longest of those that can go on.
void Scheduler::pass_turn() {
  for (;;) {
    // Read first, so that no wait ends empty-handed because this process was held up.
    const auto now = Clock::now();
    bool more = false;
    try {
      more = !broken_ && take_in();
    } catch (const std::exception&) {
      broken_ = std::current_exception();
    }
    const auto next = std::ranges::find_if(waiting_, [&](const Task* task) {
      if (!task->done || (*task->done)()) return true;
      return !task->joining && (broken_ || task->deadline <= now || task->is_cancelled());
    });
    if (next != waiting_.end()) {
      Task* task = *next;
      waiting_.erase(next);
      const std::lock_guard lock(mutex_);
      current_ = task;
      return task->turn.notify_one();
    }
    if (!more) sleep();
  }
}

void Scheduler::await_turn(Task& task) {
  std::unique_lock lock(mutex_);
  task.turn.wait(lock, [&] { return current_ == &task; });
}

void Scheduler::suspend(Clock::time_point deadline, const std::function<bool()>& done) {
  Task& self = *current_;
  self.done = &done;
  self.deadline = deadline;
  waiting_.push_back(&self);
  pass_turn();
  await_turn(self);
}

bool Scheduler::wait(Clock::time_point deadline, const std::function<bool()>& done) {
  if (done()) return true;
  suspend(deadline, done);
  if (current_->is_cancelled()) throw Cancelled{};
  if (broken_) std::rethrow_exception(broken_);
  return done();
}

void Scheduler::run_together(const std::vector<Job>& jobs) {
  Task& self = *current_;
  std::exception_ptr failure;
  size_t running = 0;
  std::list<Task> tasks;
  std::vector<std::jthread> threads;
  threads.reserve(jobs.size());
  for (const Job& job : jobs) {
    Task& task = tasks.emplace_back();
    task.parent = &self;
    task.team_failure = &failure;
    try {
      threads.emplace_back([&] {
        await_turn(task);
        try {
          if (task.is_cancelled()) throw Cancelled{};
          job();
        } catch (...) {
          if (!failure) failure = std::current_exception();
        }
        --running;
        pass_turn();
      });
    } catch (const std::system_error& error) {
      failure = std::make_exception_ptr(
          std::runtime_error(fmt::format("cannot start a thread: {}; run less at once", error.what())));
      break;
    }
    ++running;
    waiting_.push_back(&task);
  }
  self.joining = true;
  suspend(Clock::time_point::max(), [&] { return running == 0; });
  self.joining = false;
  if (failure) std::rethrow_exception(failure);
}

}  // namespace madmux::sim
