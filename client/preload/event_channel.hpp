#pragma once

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
// the queue is not empty. That descriptor is one end of a socket pair, so the kernel itself provides
// O_NONBLOCK, poll, epoll, signals and cancellation.
class EventChannel {
 public:
  // Takes open()'s flags. Null, with errno set, on failure.
  static std::shared_ptr<EventChannel> open(int flags);
  EventChannel(int fd, UniqueFd bell) : fd_(fd), bell_(std::move(bell)) {}

  int fd() const { return fd_; }
  bool empty() const { return events_.empty(); }
  void push(const QueuedEvent& event);
  const QueuedEvent& front() const { return events_.front(); }
  void pop();
  // Takes one ID's events out, oldest first.
  std::vector<QueuedEvent> extract(uint32_t owner);

  // Returns once an event may be there, or false with errno set. It alone is called without the Device's
  // lock.
  bool wait() const;

  std::set<uint32_t> ids;  // Those that end with it.

 private:
  void take_back_rings();

  const int fd_;  // The program closes it.
  UniqueFd bell_;
  size_t rings_ = 0;  // Bytes that wait in the program's end.
  std::deque<QueuedEvent> events_;
};

}  // namespace madmux::preload
