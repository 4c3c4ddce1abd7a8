#pragma once

// Runs the branches of scripts by turns, and waits for their sockets and timers. Each branch has a thread
// for the sake of its stack, but only one runs at a time, and it gives way only in wait() and run_together().

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <mutex>

#include "tools/sim/fabric.hpp"

namespace madmux::sim {

class Scheduler {
 public:
  using Job = std::function<void()>;
  struct Cancelled {};  // thrown in a branch whose neighbour has failed

  Scheduler();

  // False if `deadline` passes first. `done` is asked again whenever something has happened.
  bool wait(Clock::time_point deadline, const std::function<bool()>& done);
  // Returns when all have ended. The first exception cancels the others, and is thrown again.
  void run_together(const std::vector<Job>& jobs);

  void at(Clock::time_point time, Job job) { timers_.emplace(time, std::move(job)); }
  // Until the descriptor is closed.
  void watch(int fd, Job on_readable);
  void set_fabric(Fabric* fabric) { fabric_ = fabric; }

 private:
  struct Task {
    const Task* parent = nullptr;
    const std::exception_ptr* team_failure = nullptr;
    std::condition_variable turn{};
    const std::function<bool()>* done = nullptr;  // null until it has started
    Clock::time_point deadline{};
    bool joining = false;

    bool is_cancelled() const { return parent && (*team_failure || parent->is_cancelled()); }
  };

  bool take_in();
  void sleep();
  void pass_turn();
  void await_turn(Task& task);
  void suspend(Clock::time_point deadline, const std::function<bool()>& done);

  UniqueFd epoll_;
  Fabric* fabric_ = nullptr;
  std::map<int, Job> watchers_;
  std::multimap<Clock::time_point, Job> timers_;
  std::exception_ptr broken_;  // the fabric has failed, and so does every wait

  std::mutex mutex_;  // guards the handing over of `current_`
  Task main_;
  Task* current_ = &main_;
  std::list<Task*> waiting_;
};

}  // namespace madmux::sim
