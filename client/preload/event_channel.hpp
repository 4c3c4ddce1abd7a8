#pragma once

#include <semaphore.h>

#include <deque>
#include <memory>
#include <set>
#include <vector>

#include "client/preload/abi.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::preload {

struct QueuedEvent {
  uint32_t owner;  // The ID that it is counted for: the listener, in the case of a request.
  rdma_ucm_event_resp body;
};

// One open of the device: a queue of events, and the program's descriptor, which is readable exactly while
// the queue is not empty. That descriptor is one end of a socket pair, so the kernel provides poll and epoll.
class EventChannel {
 public:
  // Takes open()'s flags. Null, with errno set, on failure.
  static std::unique_ptr<EventChannel> open(int flags);
  EventChannel(int fd, UniqueFd notifier) : fd_(fd), notifier_(std::move(notifier)) {
    sem_init(&arrivals_, 0, 0);
  }

  int fd() const { return fd_; }
  // The program is closing the descriptor, and its number may come to mean something else.
  void forget_fd();
  bool is_blocking();
  bool empty() const { return events_.empty(); }
  void push(const QueuedEvent& event);
  const QueuedEvent& front() const { return events_.front(); }
  void pop();
  // Takes one ID's events out, oldest first.
  std::vector<QueuedEvent> extract(uint32_t owner);

  // Returns once an event may be there, or false with errno set; signals and cancellation act as on a system
  // call. It alone is called without the Device's lock.
  bool wait() { return sem_wait(&arrivals_) == 0; }

  std::set<uint32_t> ids;  // Those that end with it.

 private:
  void take_back_notifications();

  int fd_;  // The program closes it.
  bool blocking_ = true;
  UniqueFd notifier_;
  size_t notifications_ = 0;  // Bytes that wait in the program's end.
  sem_t arrivals_{};
  std::deque<QueuedEvent> events_;
};

}  // namespace madmux::preload
