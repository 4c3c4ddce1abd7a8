#include "client/context.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <cerrno>

#include "client/pending_close.hpp"

using namespace madmux::client;
using madmux::library::ContextRole;
using madmux::library::Op;

namespace {

constexpr int kDefaultTimeoutMs = 30'000;
constexpr long kRedialNs = 100'000'000;

// Setting it also makes it unreadable.
void set_timer(int timer, long nanoseconds) {
  const itimerspec once{.it_interval = {}, .it_value = {0, nanoseconds}};
  ::timerfd_settime(timer, 0, &once, nullptr);
}

}  // namespace

madmux_context::madmux_context(const madmux_options* options)
    : timeout_(options && options->timeout_ms > 0 ? options->timeout_ms : kDefaultTimeoutMs) {}

// Waits until the daemon has hung up, so that the caller's ports are free once it returns.
madmux_context::~madmux_context() {
  if (is_inherited() || link_ == Link::Closed || link_ == Link::Lost) return;
  Reply reply;
  if (link_ == Link::Up && send_request(socket_.get(), {.op = Op::Close}) == 0) {
    const Deadline deadline = call_deadline();
    while (receive_reply(socket_.get(), reply, deadline) == 0) continue;
    return;
  }
  drop_socket();
  send_close(path_, welcome_.key);
}

bool madmux_context::watch(int fd) {
  epoll_event readable{.events = EPOLLIN, .data = {}};
  return ::epoll_ctl(poller_.get(), EPOLL_CTL_ADD, fd, &readable) == 0;
}

// A reply must not wake a thread that waits for events.
void madmux_context::show_socket(bool shown) {
  const int cause = errno;
  epoll_event wanted{.events = shown ? uint32_t{EPOLLIN} : 0, .data = {}};
  ::epoll_ctl(poller_.get(), EPOLL_CTL_MOD, socket_.get(), &wanted);
  errno = cause;
}

int madmux_context::open(const SocketPath& path, bool await_restart) {
  path_ = path;
  send_pending_closes();
  if (!poller_.open([] { return ::epoll_create1(EPOLL_CLOEXEC); }) ||
      !event_flag_.open([] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }) ||
      !redial_timer_.open([] { return ::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); }) ||
      !watch(event_flag_.get()) || !watch(redial_timer_.get())) {
    return MADMUX_E_SYSTEM;
  }
  if (const int error =
          introduce(path, ContextRole::Program, await_restart, call_deadline(), socket_, welcome_))
    return error;
  link_ = Link::Up;
  return watch(socket_.get()) ? 0 : MADMUX_E_SYSTEM;
}

void madmux_context::drop_socket() {
  if (socket_) ::epoll_ctl(poller_.get(), EPOLL_CTL_DEL, socket_.get(), nullptr);
  socket_.reset();
}

void madmux_context::go_away() {
  drop_socket();
  if (link_ == Link::Up) away_since_ = Clock::now();
  link_ = Link::Away;
  daemon_has_events_ = false;
  set_timer(redial_timer_.get(), kRedialNs);
}

// Tries at least once. A hello that has no answer by the deadline stays open for the next try.
int madmux_context::come_back(Deadline deadline) {
  for (;; pause_before_retry()) {
    if (link_ == Link::Up || link_ == Link::Lost) return link_ == Link::Up ? 0 : MADMUX_E_LOST;
    int result = 0;
    if (link_ == Link::Away) {
      Request hello{.op = Op::Hello, .small = static_cast<uint32_t>(ContextRole::Returning)};
      hello.body.key = welcome_.key;
      result = dial(path_, socket_);
      if (result == 0) result = watch(socket_.get()) ? send_request(socket_.get(), hello) : MADMUX_E_SYSTEM;
      link_ = Link::Greeting;
    }
    Reply reply;
    if (result == 0) result = receive_reply(socket_.get(), reply, deadline);
    if (result == 0) {
      set_timer(redial_timer_.get(), 0);
      link_ = reply.error == 0 ? Link::Up : Link::Lost;
      daemon_has_events_ = reply.has_events != 0;
      if (link_ == Link::Up) return 0;
      drop_socket();
      return MADMUX_E_LOST;
    }
    if (result == kTimedOut) {
      set_timer(redial_timer_.get(), kRedialNs);
      return MADMUX_E_NO_DAEMON;
    }
    go_away();
    // A starting daemon's socket has its final mode only after a moment.
    if (result < 0 && result != MADMUX_E_NO_DAEMON && result != MADMUX_E_DENIED) return result;
    if (Clock::now() >= deadline) return MADMUX_E_NO_DAEMON;
  }
}

int madmux_context::exchange(const Request& request, Reply& reply, Deadline return_by) {
  for (;;) {
    if (const int error = come_back(return_by)) return error;
    const Deadline deadline = call_deadline();
    show_socket(false);
    int result = send_request(socket_.get(), request);
    // What has another number is a notification, or answers a call that was given up.
    while (result == 0 && (result = receive_reply(socket_.get(), reply, deadline)) == 0) {
      daemon_has_events_ = reply.has_events != 0;
      if (reply.sequence == request.sequence) break;
    }
    show_socket(true);
    if (result != kHungUp) return result == kTimedOut ? MADMUX_E_NO_DAEMON : result;
    go_away();
  }
}

// The daemon may have given out an event in a reply that nobody read. It goes back before any other call, so
// that it moves or ends with its ID.
int madmux_context::return_unseen_event(Deadline return_by) {
  if (unanswered_take_ == 0) return 0;
  Reply reply;
  const int error =
      exchange({.op = Op::ReturnEvent, .sequence = ++sequence_, .large = unanswered_take_}, reply, return_by);
  if (error == 0) unanswered_take_ = 0;
  return error;
}

int madmux_context::fetch_event(madmux_event& event, Deadline return_by) {
  if (const int error = return_unseen_event(return_by)) return error;
  unanswered_take_ = ++sequence_;
  Reply reply;
  if (const int error = exchange({.op = Op::TakeEvent, .sequence = sequence_}, reply, return_by))
    return error;
  unanswered_take_ = 0;
  if (reply.error == 0) event = reply.body.event;
  return reply.error;
}

void madmux_context::show_events() {
  const bool wanted = link_ == Link::Lost || daemon_has_events_ || (unanswered_take_ && link_ == Link::Up);
  if (wanted == flag_is_up_) return;
  const int cause = errno;
  eventfd_t count = 0;
  wanted ? ::eventfd_write(event_flag_.get(), 1) : ::eventfd_read(event_flag_.get(), &count);
  flag_is_up_ = wanted;
  errno = cause;
}

int madmux_context::call(Request request, Reply& reply) {
  if (is_inherited()) return MADMUX_E_FORKED;
  const std::lock_guard held(mutex_);
  const Deadline return_by = call_deadline();
  int result = return_unseen_event(return_by);
  request.sequence = ++sequence_;
  if (result == 0) result = exchange(request, reply, return_by);
  if (result == 0) result = reply.error;
  show_events();
  return result;
}

// Asks the daemon only if that has said that there is an event.
int madmux_context::poll_event(madmux_event& event) {
  const Deadline now = Clock::now();
  if (link_ == Link::Up && !daemon_has_events_ && !unanswered_take_) {
    Reply notification;
    const int result = receive_reply(socket_.get(), notification, now);
    if (result < 0) return result;
    if (result == 0) daemon_has_events_ = notification.has_events != 0;
    if (result == kHungUp) go_away();
  }
  int result = come_back(now);
  if (result == 0) result = daemon_has_events_ || unanswered_take_ ? fetch_event(event, now) : MADMUX_E_AGAIN;
  const bool may_return = link_ != Link::Up && now < away_since_ + timeout_;
  return result == MADMUX_E_NO_DAEMON && may_return ? MADMUX_E_AGAIN : result;
}

int madmux_context::get_event(madmux_event& event, int timeout_ms) {
  if (is_inherited()) return MADMUX_E_FORKED;
  const Deadline deadline =
      timeout_ms < 0 ? Deadline::max() : Clock::now() + std::chrono::milliseconds(timeout_ms);
  for (;;) {
    {
      const std::lock_guard held(mutex_);
      const int result = poll_event(event);
      show_events();
      if (result != MADMUX_E_AGAIN || Clock::now() >= deadline) return result;
    }
    pollfd readable{poller_.get(), POLLIN, 0};
    if (::poll(&readable, 1, milliseconds_until(deadline)) < 0)
      return errno == EINTR ? MADMUX_E_INTERRUPTED : MADMUX_E_SYSTEM;
  }
}
