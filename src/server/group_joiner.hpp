#pragma once

#include "src/base/event_loop.hpp"
#include "src/core/core.hpp"
#include "src/kernel_cm/event_channel.hpp"
#include "src/server/fd_store.hpp"

namespace madmux {

// Keeps the host in the groups of the core's memberships, each with a spare ID of the kernel's CM. None of
// its commands waits for the network. The FdStore holds its channel, and the next run closes that only when
// it has joined too: the kernel counts a group's members, so the fabric sees no gap.
class GroupJoiner {
 public:
  GroupJoiner(EventLoop& loop, Core& core, FdStore& fd_store)
      : loop_(loop), core_(core), fd_store_(fd_store) {}

  void take_over();           // the channels of earlier runs
  void advance(Instant now);  // again at the memberships' next change

 private:
  int join(uint64_t key, const cm::Membership& membership);  // 0 or an errno
  void read_events();

  EventLoop& loop_;
  Core& core_;
  FdStore& fd_store_;
  std::string name_;
  std::map<std::string, UniqueFd> earlier_;
  std::optional<kernel::EventChannel> channel_;
  std::unique_ptr<FdWatch> watch_;
  std::map<uint64_t, kernel::Number> ids_;
  std::set<uint64_t> unanswered_;
};

}  // namespace madmux
