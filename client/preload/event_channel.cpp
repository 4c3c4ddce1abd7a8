#include "client/preload/event_channel.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

namespace madmux::preload {
namespace {

constexpr size_t kSpareNotifications = 32;

// The real device never polls as writable. Nor does a socket whose small send buffer is in use.
void make_unwritable(int fd) {
  const int smallest = 0;
  const std::array<char, 1024> filler{};
  setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &smallest, sizeof smallest);
  send(fd, filler.data(), filler.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

std::unique_ptr<EventChannel> EventChannel::open(int flags) {
  int ends[2];
  const int type = SOCK_STREAM | SOCK_CLOEXEC | (flags & O_NONBLOCK ? SOCK_NONBLOCK : 0);
  if (socketpair(AF_UNIX, type, 0, ends) != 0) return nullptr;
  UniqueFd programs(ends[0]), notifier(ends[1]);
  if (!(flags & O_CLOEXEC)) fcntl(programs.get(), F_SETFD, 0);
  make_unwritable(programs.get());
  auto channel = std::make_unique<EventChannel>(programs.get(), std::move(notifier));
  programs.release();
  return channel;
}

void EventChannel::forget_fd() {
  is_blocking();
  fd_ = -1;
}

bool EventChannel::is_blocking() {
  if (fd_ >= 0) blocking_ = !(fcntl(fd_, F_GETFL) & O_NONBLOCK);
  return blocking_;
}

// Every event notifies, not only the first, for the sake of edge-triggered epoll.
void EventChannel::push(const QueuedEvent& event) {
  events_.push_back(event);
  if (send(notifier_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1) ++notifications_;
  int wakeups = 0;
  sem_getvalue(&arrivals_, &wakeups);
  if (static_cast<size_t>(wakeups) < events_.size()) sem_post(&arrivals_);
}

void EventChannel::pop() {
  events_.pop_front();
  take_back_notifications();
}

std::vector<QueuedEvent> EventChannel::extract(uint32_t owner) {
  const auto owned = [owner](const QueuedEvent& event) { return event.owner == owner; };
  std::vector<QueuedEvent> taken;
  std::copy_if(events_.begin(), events_.end(), std::back_inserter(taken), owned);
  std::erase_if(events_, owned);
  take_back_notifications();
  return taken;
}

void EventChannel::take_back_notifications() {
  if (!empty() && notifications_ <= kSpareNotifications) return;
  std::array<char, 512> sink;
  for (const size_t keep = empty() ? 0 : 1; notifications_ > keep;) {
    const ssize_t count = recv(fd_, sink.data(), std::min(notifications_ - keep, sink.size()), MSG_DONTWAIT);
    notifications_ = count > 0 ? notifications_ - count : 0;
  }
}

}  // namespace madmux::preload
