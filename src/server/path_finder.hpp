#pragma once

#include "src/base/event_loop.hpp"
#include "src/core/core.hpp"
#include "src/kernel_cm/event_channel.hpp"

namespace madmux {

// Answers the core's questions about paths, each with a spare ID of the kernel's CM. None of its commands
// waits for the network. The channel is open only meanwhile, so that rdma_ucm can be loaded and unloaded.
class PathFinder {
 public:
  PathFinder(EventLoop& loop, Core& core) : loop_(loop), core_(core) { core.paths().start(); }

  void start_queries();

 private:
  struct Lookup {
    kernel::PathQuery query;
    kernel::Number number;
  };

  void start(const kernel::PathQuery& query);
  void read_events();
  void finish(kernel::Key key, int error);

  EventLoop& loop_;
  Core& core_;
  std::optional<kernel::EventChannel> channel_;
  std::unique_ptr<FdWatch> watch_;
  std::map<kernel::Key, Lookup> lookups_;
  kernel::Key last_key_ = 0;
};

}  // namespace madmux
