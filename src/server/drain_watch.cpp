#include "src/server/drain_watch.hpp"

#include <sys/epoll.h>

#include <array>

namespace madmux {

DrainWatch::DrainWatch(EventLoop& loop, std::function<void(ClientId)> on_read)
    : epoll_(::epoll_create1(EPOLL_CLOEXEC)),
      on_read_(std::move(on_read)),
      watch_(loop, epoll_.get(), [this](int) { report(); }) {}

bool DrainWatch::add(int socket, ClientId client) {
  epoll_event event{.events = EPOLLOUT | EPOLLET, .data = {.u64 = client}};
  return ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket, &event) == 0;
}

void DrainWatch::remove(int socket) { ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket, nullptr); }

void DrainWatch::report() {
  std::array<epoll_event, 128> events;
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) on_read_(events[i].data.u64);
}

}  // namespace madmux
