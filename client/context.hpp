#pragma once

#include <condition_variable>

#include "client/client.hpp"
#include "client/groups.hpp"

// Lets threads share one Client, and wait for it. The lock is never held while a thread waits. Results are 0
// or an enum madmux_error; a lack of memory throws std::bad_alloc.
struct madmux_context {
 public:
  using Answer = madmux::client::Answer;
  using Call = madmux::client::Call;
  using WaitingEvent = madmux::client::WaitingEvent;

  madmux_context(const madmux_options& options, const madmux::client::Link::Target& target);
  ~madmux_context();

  // These wait for the answer, or with MADMUX_NONBLOCK give MADMUX_PENDING.
  int open();
  int call(Call call, Answer& answer);
  // They stand or fall together: the first error counts, and there is one result.
  int call_all(std::vector<Call> calls, std::vector<Answer>& answers);

  int create(const madmux::library::Create& create, madmux_id& id);
  int tell(madmux::client::Call news);  // a call that is never pending
  int get_event(WaitingEvent& taken, int timeout_ms);

  // For the preload, which opens its context with this class and then speaks for itself.
  madmux::client::Link& link() { return client_.link(); }

  bool is_inherited() const { return generation_ != madmux::client::fork_generation(); }
  bool can_be_freed();  // not in the child of a fork() that found another thread inside
  bool is_blocking() const { return blocking_; }
  int fd() const { return readiness_.fd(); }
  madmux_address bound_address(madmux_id id);  // AF_UNSPEC for none
  madmux::client::Groups& groups() { return groups_; }
  bool is_other_daemon(const madmux::client::SocketPath& path);

 private:
  using Deadline = madmux::client::Deadline;
  class Lock;

  Deadline call_deadline() const { return madmux::client::Clock::now() + timeout_; }
  int start(std::vector<Call> calls);
  int finish(Lock& lock, std::vector<Call> calls, std::vector<Answer>& answers);
  bool wait(Lock& lock, Deadline deadline, const std::function<bool()>& is_done);
  void poll_socket(Lock& lock, Deadline deadline);
  void flush_if_due();
  void publish();
  void close();

  const unsigned generation_ = madmux::client::fork_generation();
  const std::chrono::milliseconds timeout_;
  const bool blocking_;

  madmux::client::Groups groups_;
  std::mutex mutex_;
  madmux::client::Readiness readiness_;
  madmux::client::Client client_;

  // Of the threads that wait for answers, one polls the socket, and the others wait for it.
  bool is_polled_ = false;
  unsigned followers_ = 0;
  madmux::client::PrivateFd poller_wakeup_;
  std::condition_variable progress_;
  uint64_t published_progress_ = 0;
};
