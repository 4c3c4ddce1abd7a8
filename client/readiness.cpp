#include "client/readiness.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

namespace madmux::client {

bool Readiness::open() {
  return poller_.open([] { return ::epoll_create1(EPOLL_CLOEXEC); }) && flag_.open_eventfd() &&
         control(EPOLL_CTL_ADD, flag_.get(), EPOLLIN);
}

bool Readiness::control(int operation, int fd, uint32_t events) {
  epoll_event wanted{.events = events, .data = {}};
  return ::epoll_ctl(poller_.get(), operation, fd, &wanted) == 0;
}

bool Readiness::add_socket(int socket) { return control(EPOLL_CTL_ADD, socket, EPOLLIN); }
void Readiness::remove_socket(int socket) { control(EPOLL_CTL_DEL, socket, 0); }

void Readiness::await_room(int socket, bool awaited) {
  control(EPOLL_CTL_MOD, socket, awaited ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void Readiness::show_events(bool waiting) {
  if (waiting == flag_is_up_) return;
  eventfd_t count = 0;
  waiting ? ::eventfd_write(flag_.get(), 1) : ::eventfd_read(flag_.get(), &count);
  flag_is_up_ = waiting;
}

}  // namespace madmux::client
