#include "client/preload/event_thread.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <sstream>

namespace madmux::preload {
namespace {

constexpr int kNeighbourPollMs = 2;
constexpr int kRetryMs = 100;

// The thread starts with every signal blocked, so that the program's own threads get them all.
int start_thread(void* (*run)(void*), void* argument) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error == 0) pthread_detach(thread);
  return error;
}

// The thread should not take the processor from a program that is about to give it more to do.
void stop_preempting() {
  const sched_param none{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &none);
}

}  // namespace

int EventThread::start() {
  if (is_started_) return 0;
  if (!daemon_.open_wakeup() || !channels_.open_watch()) return errno;
  status_.open([] { return open("/proc/self/stat", O_RDONLY | O_CLOEXEC); });
  const auto body = [](void* self) -> void* {
    static_cast<EventThread*>(self)->run();
    return nullptr;
  };
  const int error = start_thread(body, this);
  is_started_ = error == 0;
  return error;
}

void EventThread::leave_poll() {
  if (is_started_) daemon_.wake();
  const std::lock_guard out_of_poll(polling_);
}

// A main thread that has ended still counts, as a zombie.
bool EventThread::is_last() const {
  constexpr int kThreadsAfterState = 17;
  std::array<char, 1024> text{};
  const char* name_end =
      pread(status_.get(), text.data(), text.size() - 1, 0) > 0 ? strrchr(text.data(), ')') : nullptr;
  std::istringstream fields(name_end ? name_end + 1 : "");
  std::string state, field;
  fields >> state;
  for (int count = 0; count < kThreadsAfterState; ++count) fields >> field;
  return state == "Z" && field == "2";
}

void EventThread::run() {
  pthread_setname_np(pthread_self(), "madmux-events");
  stop_preempting();
  std::unique_lock held(device_lock_);
  for (bool failed = false; !main_thread_has_ended || !is_last();) {
    pollfd watched[] = {{daemon_.wakeup_fd(), POLLIN, 0},
                        {failed ? -1 : daemon_.fd(), POLLIN, 0},
                        {channels_.watch(), POLLIN, 0}};
    const int timeout_ms = ids_.is_resolving()               ? kNeighbourPollMs
                           : failed || main_thread_has_ended ? kRetryMs
                                                             : -1;
    std::unique_lock polling(polling_);
    held.unlock();
    poll(watched, std::size(watched), timeout_ms);
    polling.unlock();
    try {
      if (watched[2].revents) channels_.sweep();
      held.lock();
      daemon_.clear_wakeup();
      failed = false;
      if (watched[1].revents || ids_.has_unclaimed_events()) ids_.read_events();
      ids_.go_on_resolving();
      daemon_.flush();
    } catch (const std::bad_alloc&) {
      if (!held) held.lock();
      failed = true;
    }
  }
  daemon_.flush();
  sigset_t none;  // The exit handlers will run on this thread.
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace madmux::preload
