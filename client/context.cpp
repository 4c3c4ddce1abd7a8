#include "client/context.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>

#include "client/no_cancellation.hpp"

using namespace madmux::client;
using namespace madmux::library;

namespace {

constexpr int kDefaultTimeoutMs = 30'000;

}  // namespace

// Holds the lock, and at its end tells the other threads and the descriptor what has changed.
class madmux_context::Lock : NoCancellation {
 public:
  explicit Lock(madmux_context& context) : held(context.mutex_), context_(context) {}
  Lock(const Lock&) = delete;
  ~Lock() {
    const int cause = errno;
    context_.publish();
    errno = cause;
  }

  std::unique_lock<std::mutex> held;

 private:
  madmux_context& context_;
};

madmux_context::madmux_context(const madmux_options& options, const Link::Target& target)
    : timeout_(options.timeout_ms > 0 ? options.timeout_ms : kDefaultTimeoutMs),
      blocking_(!(options.flags & MADMUX_NONBLOCK)),
      client_(readiness_, target, !blocking_) {}

madmux_context::~madmux_context() {
  if (!is_inherited() && client_.link().is_up()) {
    try {
      close();
    } catch (const std::bad_alloc&) {  // closing the socket does the same
    }
  }
}

// Waits until the daemon hangs up too, so that the caller's ports are free once it returns.
void madmux_context::close() {
  Lock lock(*this);
  Link& link = client_.link();
  link.flush();
  ::shutdown(link.socket(), SHUT_WR);
  const auto has_ended = [&] { return link.has_failed(); };
  const Deadline deadline = call_deadline();
  if (blocking_ && !wait(lock, std::min(deadline, Clock::now() + kPatienceWithNoDaemon), has_ended) &&
      is_daemon_listening(link.dialled_path()))
    wait(lock, deadline, has_ended);
  link.fail(MADMUX_E_LOST);
}

bool madmux_context::can_be_freed() {
  if (!is_inherited()) return true;
  const std::unique_lock held(mutex_, std::try_to_lock);
  return held && followers_ == 0;
}

int madmux_context::open() {
  if (!readiness_.open()) return MADMUX_E_SYSTEM;
  if (blocking_ && !poller_wakeup_.open_eventfd()) return MADMUX_E_SYSTEM;
  Lock lock(*this);
  Link& link = client_.link();
  link.dial();
  if (!blocking_ && !link.has_failed()) return MADMUX_PENDING;
  wait(lock, call_deadline(), [&] { return link.was_opened() || link.has_failed(); });
  return link.was_opened() ? 0 : link.obstacle();
}

void madmux_context::publish() {
  const Link& link = client_.link();
  readiness_.show_events(client_.inbox().has_event() || link.has_failed());
  if (published_progress_ == link.progress()) return;
  published_progress_ = link.progress();
  progress_.notify_all();
  if (is_polled_) ::eventfd_write(poller_wakeup_.get(), 1);
}

bool madmux_context::wait(Lock& lock, Deadline deadline, const std::function<bool()>& is_done) {
  while (!is_done()) {
    if (Clock::now() >= deadline) return false;
    publish();
    if (is_polled_) {
      ++followers_;
      progress_.wait_until(lock.held, deadline);
      --followers_;
    } else {
      poll_socket(lock, deadline);
      client_.link().advance(1);
    }
  }
  return true;
}

void madmux_context::poll_socket(Lock& lock, Deadline deadline) {
  const Link& link = client_.link();
  pollfd watched[] = {{link.socket(), static_cast<short>(link.awaits_room() ? POLLIN | POLLOUT : POLLIN), 0},
                      {poller_wakeup_.get(), POLLIN, 0}};
  is_polled_ = true;
  lock.held.unlock();
  ::poll(watched, std::size(watched), milliseconds_until(deadline));
  lock.held.lock();
  eventfd_t count = 0;
  if (watched[1].revents) ::eventfd_read(poller_wakeup_.get(), &count);
  is_polled_ = false;
  progress_.notify_all();
}

// A program that has events to read will soon be back, perhaps with more calls.
void madmux_context::flush_if_due() {
  if (client_.should_flush() && (blocking_ || !client_.inbox().has_event())) client_.link().flush();
}

int madmux_context::start(std::vector<Call> calls) {
  const auto first_error = std::make_shared<int>(0);
  for (Call& call : calls) {
    const bool is_last = &call == &calls.back();
    if (!is_last) call.make_quiet();
    client_.submit(std::move(call), [this, first_error, is_last](const Call& done, Answer& answer) {
      answer.error = *first_error = *first_error != 0 ? *first_error : answer.error;
      if (is_last) client_.report(done, answer);
    });
  }
  flush_if_due();
  return MADMUX_PENDING;
}

int madmux_context::finish(Lock& lock, std::vector<Call> calls, std::vector<Answer>& answers) {
  Link& link = client_.link();
  const Deadline deadline = call_deadline();
  if (!wait(lock, deadline, [&] { return client_.has_room(calls.size()); }) || link.has_failed())
    return link.obstacle();
  const auto arrived = std::make_shared<std::vector<Answer>>();  // which outlives a call that is given up
  const uint64_t first = link.calls().last() + 1;
  const Op op = calls.front().op;
  for (Call& call : calls)
    client_.submit(std::move(call),
                   [arrived](const Call&, const Answer& answer) { arrived->push_back(answer); });
  link.flush();
  if (!wait(lock, deadline, [&] { return arrived->size() == calls.size(); })) {
    for (size_t i = 0; i < calls.size(); ++i) link.calls().cancel(first + i, MADMUX_E_NO_DAEMON);
    return link.obstacle();
  }
  answers = std::move(*arrived);
  const auto failed = std::ranges::find_if(answers, [](const Answer& answer) { return answer.error != 0; });
  return failed == answers.end() ? 0 : note_denial(failed->error, op);
}

int madmux_context::call_all(std::vector<Call> calls, std::vector<Answer>& answers) {
  if (is_inherited()) return MADMUX_E_FORKED;
  Lock lock(*this);
  Link& link = client_.link();
  const bool may_be_known = client_.recall(calls.front()).has_value();
  if (may_be_known || !client_.has_room(calls.size())) {
    link.advance();  // an event may have outdated it
    flush_if_due();
  }
  if (auto known = may_be_known ? client_.recall(calls.front()) : std::nullopt) {
    answers = {*std::move(known)};
    return answers.front().error;
  }
  if (link.has_failed()) return link.obstacle();
  if (blocking_) return finish(lock, std::move(calls), answers);
  return client_.has_room(calls.size()) ? start(std::move(calls)) : MADMUX_E_AGAIN;
}

int madmux_context::call(Call call, Answer& answer) {
  std::vector<Call> calls;
  calls.push_back(std::move(call));
  std::vector<Answer> answers;
  const int result = call_all(std::move(calls), answers);
  if (!answers.empty()) answer = std::move(answers.front());
  return result;
}

// Near a quota it asks, so that the error comes from this call.
int madmux_context::create(const Create& create, madmux_id& id) {
  if (is_inherited()) return MADMUX_E_FORKED;
  {
    const Lock lock(*this);
    if (client_.link().has_failed()) return client_.link().obstacle();
    const bool may_go_ahead = client_.has_room(1) && (!blocking_ || client_.is_sure_to_create());
    if (const madmux_id made = may_go_ahead ? client_.create(create) : 0) {
      id = made;
      flush_if_due();
      return 0;
    }
    if (!blocking_) return MADMUX_E_AGAIN;
  }
  Answer answer;
  const int error = call(Call::of(create), answer);
  if (error == 0) id = answer.new_id;
  return error;
}

int madmux_context::tell(Call news) {
  if (Answer answer; blocking_ || is_inherited()) return call(std::move(news), answer);
  const Lock lock(*this);
  if (client_.link().has_failed()) return client_.link().obstacle();
  if (!client_.has_room(1)) return MADMUX_E_AGAIN;
  news.make_quiet();
  client_.submit(std::move(news), {});
  flush_if_due();
  return 0;
}

int madmux_context::get_event(WaitingEvent& taken, int timeout_ms) {
  if (is_inherited()) return MADMUX_E_FORKED;
  const Deadline deadline =
      timeout_ms < 0 ? Deadline::max() : Clock::now() + std::chrono::milliseconds(timeout_ms);
  for (;;) {
    {
      const Lock lock(*this);
      // A request is read last, and only if it has not been withdrawn.
      if (!client_.inbox().has_reply()) client_.link().advance();
      auto event = client_.take_event();
      const bool has_come = event.has_value();
      if (has_come) taken = *std::move(event);
      flush_if_due();
      if (has_come) return 0;
      if (client_.link().has_failed()) return client_.link().obstacle();
      if (Clock::now() >= deadline) return MADMUX_E_AGAIN;
    }
    pollfd readable{fd(), POLLIN, 0};
    if (::poll(&readable, 1, milliseconds_until(deadline)) < 0)
      return errno == EINTR ? MADMUX_E_INTERRUPTED : MADMUX_E_SYSTEM;
  }
}

bool madmux_context::is_other_daemon(const SocketPath& path) {
  const std::lock_guard held(mutex_);
  const Link& link = client_.link();
  return link.was_opened() && path != link.daemons_path();
}

madmux_address madmux_context::bound_address(madmux_id id) {
  const std::lock_guard held(mutex_);
  return client_.bound_address(id);
}
