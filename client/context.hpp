#pragma once

#include "client/socket.hpp"

// The link to a daemon. It redials after a restart and repeats the call that was under way, which the daemon
// knows by its sequence number.
struct madmux_context {
 public:
  using Request = madmux::library::Request;
  using Reply = madmux::library::Reply;
  using SocketPath = madmux::client::SocketPath;
  using Deadline = madmux::client::Deadline;

  explicit madmux_context(const madmux_options* options);
  ~madmux_context();

  int open(const SocketPath& path, bool await_restart);
  int call(Request request, Reply& reply);
  int get_event(madmux_event& event, int timeout_ms);

  bool is_inherited() const { return generation_ != madmux::client::fork_generation(); }
  int fd() const { return poller_.get(); }
  const SocketPath& path() const { return path_; }
  const madmux::library::Welcome& welcome() const { return welcome_; }
  Deadline call_deadline() const { return madmux::client::Clock::now() + timeout_; }

 private:
  enum class Link { Closed, Up, Away, Greeting, Lost };

  bool watch(int fd);
  void show_socket(bool shown);
  void drop_socket();
  void go_away();
  int come_back(Deadline deadline);
  int exchange(const Request& request, Reply& reply, Deadline return_by);
  int return_unseen_event(Deadline return_by);
  int fetch_event(madmux_event& event, Deadline return_by);
  int poll_event(madmux_event& event);
  void show_events();

  const unsigned generation_ = madmux::client::fork_generation();
  const std::chrono::milliseconds timeout_;
  SocketPath path_{};
  madmux::library::Welcome welcome_{};

  std::mutex mutex_;
  madmux::client::PrivateFd poller_;  // of the next three
  madmux::client::PrivateFd socket_, event_flag_, redial_timer_;
  Link link_ = Link::Closed;
  Deadline away_since_{};
  uint64_t sequence_ = 0;
  bool daemon_has_events_ = false, flag_is_up_ = false;
  uint64_t unanswered_take_ = 0;  // the sequence number of a TakeEvent that was given up
};
