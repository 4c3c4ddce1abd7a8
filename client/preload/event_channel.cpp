#include "client/preload/event_channel.hpp"

#include <fcntl.h>
#include <sys/select.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "src/base/unique_fd.hpp"

namespace madmux::preload {
namespace {

constexpr size_t kSpareNotifications = 32;
// In SO_RCVLOWAT, which this type of socket does not heed, and which nobody sets that high.
constexpr uint32_t kMark = 0x6d * EventChannel::kSerials;

// The real device never polls as writable. Nor does a socket whose small send buffer is in use.
void make_unwritable(int fd) {
  const int smallest = 0;
  const std::array<char, 1024> filler{};
  setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &smallest, sizeof smallest);
  send(fd, filler.data(), filler.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  shutdown(fd, SHUT_WR);  // On SOCK_SEQPACKET, Linux gives EPIPE and no signal.
}

}  // namespace

uint32_t EventChannel::serial_at(int fd) {
  const int cause = errno;
  uint32_t value = 0;
  socklen_t size = sizeof value;
  getsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &value, &size);
  errno = cause;
  return value - kMark < kSerials ? value - kMark : 0;
}

bool EventChannel::is_open_here() {
  if (is_at(last_fd)) return true;
  for (int fd = 0; fd < FD_SETSIZE; ++fd) {
    if (!is_at(fd)) continue;
    last_fd = fd;
    return true;
  }
  return false;
}

int EventChannel::open(int flags) {
  int ends[2];
  const int type = SOCK_SEQPACKET | SOCK_CLOEXEC | (flags & O_NONBLOCK ? SOCK_NONBLOCK : 0);
  if (!notifier_.open([&] { return socketpair(AF_UNIX, type, 0, ends) == 0 ? ends[1] : -1; })) return -1;
  UniqueFd programs(ends[0]);
  const uint32_t mark = kMark + serial_;
  if (setsockopt(programs.get(), SOL_SOCKET, SO_RCVLOWAT, &mark, sizeof mark) != 0) return -1;
  if (!(flags & O_CLOEXEC)) fcntl(programs.get(), F_SETFD, 0);
  make_unwritable(programs.get());
  return last_fd = programs.release();
}

// Every event notifies, not only the first, for the sake of edge-triggered epoll.
void EventChannel::push(const QueuedEvent& event) {
  events_.push_back(event);
  if (send(notifier_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1) ++notifications_;
  int wakeups = 0;
  sem_getvalue(&arrivals_, &wakeups);
  if (static_cast<size_t>(wakeups) < events_.size()) sem_post(&arrivals_);
}

QueuedEvent EventChannel::pop() {
  const QueuedEvent oldest = events_.front();
  events_.pop_front();
  return oldest;
}

std::vector<QueuedEvent> EventChannel::extract(const std::function<bool(const QueuedEvent&)>& wanted) {
  std::vector<QueuedEvent> taken;
  std::copy_if(events_.begin(), events_.end(), std::back_inserter(taken), wanted);
  std::erase_if(events_, wanted);
  return taken;
}

void EventChannel::take_back_notifications(int fd) {
  if (notifications_ <= (empty() ? 0 : kSpareNotifications) || parent || !is_at(fd)) return;
  std::array<mmsghdr, 2 * kSpareNotifications> nowhere{};
  for (const size_t keep = empty() ? 0 : 1; notifications_ > keep;) {
    const int count =
        recvmmsg(fd, nowhere.data(), std::min(notifications_ - keep, nowhere.size()), MSG_DONTWAIT, nullptr);
    notifications_ = count > 0 ? notifications_ - count : 0;
  }
}

}  // namespace madmux::preload
