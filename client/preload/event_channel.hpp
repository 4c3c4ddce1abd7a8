#pragma once

#include <semaphore.h>

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "client/preload/abi.hpp"
#include "client/private_fd.hpp"
#include "proto/library.hpp"

namespace madmux::preload {

struct QueuedEvent {
  uint32_t owner;  // The ID that it is counted for: the listener, in the case of a request.
  rdma_ucm_event_resp body;

  bool is(CmEventType type) const { return body.event == static_cast<uint32_t>(type); }
};

// What the child of a fork() has of the context in which an inherited channel's IDs are.
struct ParentContext {
  library::Key key{};
  client::PrivateFd keep_alive{true};
};

// One open of the device: a queue of events, and the program's descriptor, which is readable exactly while
// the queue is not empty. That descriptor is one end of a socket pair, so the kernel provides poll, epoll,
// dup and fork. The socket carries its channel's serial number, and refuses writes, which is how commands are
// noticed.
class EventChannel {
 public:
  static constexpr uint32_t kSerials = 1 << 24;
  // 0 unless `fd` is a channel, perhaps another process's. It takes no lock, and keeps errno.
  static uint32_t serial_at(int fd);

  explicit EventChannel(uint32_t serial) : serial_(serial) { sem_init(&arrivals_, 0, 0); }
  // Takes open()'s flags, and gives the program's descriptor, or -1 with errno.
  int open(int flags);

  uint32_t serial() const { return serial_; }
  bool is_at(int fd) const { return serial_at(fd) == serial_; }
  bool is_open_here();                              // at `last_fd`, or at a copy, which then becomes that
  int notifier() const { return notifier_.get(); }  // hangs up when the program has closed every copy

  bool empty() const { return events_.empty(); }
  const std::deque<QueuedEvent>& events() const { return events_; }
  void push(const QueuedEvent& event);
  QueuedEvent pop();
  std::vector<QueuedEvent> extract(const std::function<bool(const QueuedEvent&)>& wanted);  // oldest first
  // After events were taken. `fd` may have been closed, or have come to mean something else.
  void take_back_notifications(int fd);

  // Returns once an event may be there, or false with errno set; signals and cancellation act as on a system
  // call. It is called without the Device's lock.
  bool wait() { return sem_wait(&arrivals_) == 0; }

  std::set<uint32_t> ids;                 // Those that end with it.
  std::atomic<int> last_fd = -1;          // by which the program has used it
  std::shared_ptr<ParentContext> parent;  // if it came through fork()

 private:
  const uint32_t serial_;
  client::PrivateFd notifier_{true};
  size_t notifications_ = 0;  // that wait in the program's end
  sem_t arrivals_{};
  std::deque<QueuedEvent> events_;
};

}  // namespace madmux::preload
