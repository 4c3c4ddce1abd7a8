#pragma once

#include <deque>
#include <list>

#include "src/core/kernel/device.hpp"

namespace madmux::kernel {

// Which command gets the next thread. One that sends to a dead peer can keep its thread for seconds on RoCE,
// and for minutes on iWARP. So users take turns, and none gets more than half of the threads that the others
// leave. A user's peers share that in the same way, and leave room for the commands that have no peer.
class Schedule {
 public:
  struct Job {
    uint64_t serial = 0;
    Command command{};
  };

  explicit Schedule(size_t threads) : free_(threads) {}

  void add(const Job& job);
  bool has_next() const { return next().has_value(); }
  Job start_next();  // there must be one
  void finish(const Command& command);

 private:
  struct Peer {
    std::deque<Job> waiting;
    size_t running = 0;
    std::list<Gid>::iterator turn;  // while any wait
  };
  struct User {
    std::map<Gid, Peer> peers;
    std::list<Gid> turns;
    size_t running = 0;
    uint64_t last_turn = 0;
  };

  std::optional<Gid> next_peer_of(const User& user) const;
  std::optional<std::pair<uid_t, Gid>> next() const;

  std::map<uid_t, User> users_;
  size_t free_;
  uint64_t turns_ = 0;
};

}  // namespace madmux::kernel
