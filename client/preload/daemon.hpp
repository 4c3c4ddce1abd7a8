#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "client/context.hpp"
#include "client/preload/address.hpp"

namespace madmux::preload {

using Handle = uint32_t;  // of an ID, as librdmacm knows it

// The process's one context, and when its calls are sent. Unless it says otherwise, a method is called with
// the Device's lock, and gives 0 or an enum madmux_error.
class Daemon {
 public:
  using Answer = client::Answer;
  using Call = client::Call;

  explicit Daemon(std::mutex& device_lock) : device_lock_(device_lock) {}

  // These four let go of the lock while they wait, so any table may have changed afterwards.
  int link(const library::Welcome* ticket = nullptr);  // with a ticket, to the daemon that gave it
  int ask(Call call, Answer& answer);
  int create(const library::Create& create, madmux_id& id);
  // Ends a command: sees to it that what it has posted is sent, and waits if that was asked for.
  void end_command();

  // Only a failure has a MADMUX_EVENT_RESULT, unless `reported`.
  void post(const auto& body, bool reported = false) { post_call(Call::of(body), reported); }
  madmux_id post_create(const library::Create& create) {
    return context_ ? context_->post_create(create) : 0;
  }
  void await_posted() { must_wait_ = true; }
  // The ID's details, if they are known without asking.
  std::optional<library::Details> recall(madmux_id id) const;

  // For the thread that fetches events.
  bool open_wakeup();
  int wakeup_fd() const { return wakeup_.get(); }
  void wake();
  void clear_wakeup();
  int fd() const { return context_ ? context_->fd() : -1; }
  int take_events(std::vector<client::WaitingEvent>& events);
  void flush();
  void unlink();

  // The daemon goes by the rights that the process had when it linked, and Linux by those that it has now.
  bool has_given_up(in_port_t port) const { return had_low_ports_ && !may_bind(port); }
  void renumber(const std::function<void()>& action) { context_ ? context_->renumber(action) : action(); }
  // Before a fork(), and in its child. The first gives the context's key.
  library::Key bequeath(client::PrivateFd& keep_alive);
  void leave_to_parent();

  // Waits a moment for posted calls to be sent. It takes no lock, since a signal handler may call exit().
  void settle() const;

  std::unordered_map<madmux_id, Handle> handles;

 private:
  template <typename Action>
  int unlocked(Action action);
  void post_call(Call call, bool reported);

  std::mutex& device_lock_;
  std::shared_ptr<madmux_context> context_;
  std::optional<client::Link::Target> by_parent_, for_child_;  // for a child that has lost the right to dial
  bool had_low_ports_ = false;
  client::PrivateFd wakeup_;
  bool is_woken_ = false;

  std::optional<library::Op> posted_;  // by the command under way
  library::Op last_posted_{};
  client::Deadline burst_ends_{};
  bool must_wait_ = false, is_congested_ = false;
  std::atomic<bool> has_unsent_ = false;
};

}  // namespace madmux::preload
