#include "client/preload/daemon.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <utility>

#include "client/open.hpp"

namespace madmux::preload {
namespace {

using namespace std::chrono_literals;
using client::Clock;

constexpr auto kBurstGap = 10ms;
constexpr size_t kUnansweredMax = 4096;
constexpr int kSettlingMs = 1000;

}  // namespace

template <typename Action>
int Daemon::unlocked(Action action) {
  const auto lock_again = [](std::mutex* lock) { lock->lock(); };
  std::shared_ptr<madmux_context> context = context_;
  device_lock_.unlock();
  const std::unique_ptr<std::mutex, decltype(lock_again)> guard(&device_lock_, lock_again);
  return action(std::move(context));
}

int Daemon::link(const library::Welcome* ticket) {
  if (!context_) {
    client::Context opened;
    const auto open = [&, by_parent = by_parent_](auto) {
      const client::Link::Target heritable{.hello = {.is_heritable = 1}};
      if (ticket) return client::open_for(*ticket, {}, heritable, opened);
      const int error = client::open_chosen({}, heritable, opened);
      const bool is_out_of_reach = error == MADMUX_E_DENIED || error == MADMUX_E_NO_DAEMON;
      return is_out_of_reach && by_parent ? client::open_at({}, *by_parent, opened) : error;
    };
    if (const int error = unlocked(open)) return error;
    if (!context_) {
      context_ = std::move(opened);
      had_low_ports_ = may_bind(htons(1));
      wake();
    } else {  // another thread was faster
      unlocked([&](auto) {
        opened.reset();
        return 0;
      });
    }
  }
  return ticket && context_ && context_->is_other_daemon(ticket->socket_path) ? MADMUX_E_WRONG_DAEMON : 0;
}

// The parent may end at once, as in daemon(), so nothing stays unsent.
library::Key Daemon::bequeath(client::PrivateFd& keep_alive) {
  for_child_ = context_ ? context_->bequeath(keep_alive) : by_parent_;
  return context_ ? for_child_->hello.sponsor : library::Key{};
}

void Daemon::leave_to_parent() {
  std::construct_at(&context_);  // not freed, since a thread of the parent may have been inside
  unlink();
  by_parent_ = for_child_;
  is_woken_ = must_wait_ = false;
  posted_.reset();
}

void Daemon::unlink() {
  context_.reset();
  handles.clear();
  has_unsent_ = is_congested_ = false;
}

int Daemon::ask(Call call, Answer& answer) {
  posted_.reset();  // it goes along
  return unlocked(
      [&](auto context) { return context ? context->call(std::move(call), answer) : MADMUX_E_LOST; });
}

int Daemon::create(const library::Create& create, madmux_id& id) {
  id = post_create(create);
  if (id != 0) return 0;
  return unlocked([&](auto context) { return context ? context->create(create, id) : MADMUX_E_LOST; });
}

void Daemon::post_call(Call call, bool reported) {
  if (!context_) return;
  posted_ = call.op;
  context_->post(std::move(call), !reported);
}

// A call that repeats the one before it is part of a burst, and is left to the thread. If that finds a
// processor free, the call leaves at once; otherwise more gather until the caller pauses.
void Daemon::end_command() {
  const std::optional<library::Op> posted = std::exchange(posted_, std::nullopt);
  if (std::exchange(must_wait_, false) || (posted && is_congested_)) {
    Answer unused;
    ask(Call::of(library::Skip{}), unused);
    return;
  }
  if (!posted) return;
  const auto now = Clock::now();
  const bool in_burst = std::exchange(last_posted_, *posted) == *posted && now < burst_ends_;
  burst_ends_ = now + kBurstGap;
  if (!in_burst) return flush();
  has_unsent_ = true;
  wake();
}

void Daemon::flush() {
  posted_.reset();
  if (!context_) return;
  const auto backlog = context_->flush();
  has_unsent_ = backlog.unsent > 0;
  is_congested_ = backlog.unanswered > kUnansweredMax;
}

void Daemon::settle() const {
  for (int waited_ms = 0; has_unsent_ && waited_ms < kSettlingMs; ++waited_ms) ::poll(nullptr, 0, 1);
}

std::optional<library::Details> Daemon::recall(madmux_id id) const {
  const auto answer = context_ ? context_->recall(Call::of(library::Query{id})) : std::nullopt;
  return answer ? std::optional(*answer->attached<library::Details>()) : std::nullopt;
}

bool Daemon::open_wakeup() { return wakeup_ || wakeup_.open_eventfd(); }

void Daemon::wake() {
  if (wakeup_ && !std::exchange(is_woken_, true)) ::eventfd_write(wakeup_.get(), 1);
}

void Daemon::clear_wakeup() {
  eventfd_t count = 0;
  if (std::exchange(is_woken_, false)) ::eventfd_read(wakeup_.get(), &count);
}

int Daemon::take_events(std::vector<client::WaitingEvent>& events) {
  return context_ ? context_->take_events(events) : MADMUX_E_AGAIN;
}

}  // namespace madmux::preload
