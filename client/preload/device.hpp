#pragma once

#include <unistd.h>

#include "client/preload/commands.hpp"
#include "client/preload/event_thread.hpp"

namespace madmux::preload {

// One process's /dev/infiniband/rdma_cm. All its channels share one link to the daemon, so the process counts
// as one client, and migrating an ID is a local matter. This class has the lock under which its parts are
// used.
class Device {
 public:
  pid_t process() const { return process_; }
  EventChannels& channels() { return channels_; }

  // The program's descriptor, or a negative errno.
  int open_channel(int flags);
  // 0 or an errno. `is_empty` is set if the command wants an event, and there is none.
  int execute(EventChannel& channel, int fd, const void* data, size_t size, bool& is_empty);
  // The program is about to take this number from one of our descriptors. 0 or an errno.
  int vacate(int fd);
  void wake();
  // Before the process ends: waits a moment for the calls that have returned to reach the daemon.
  void settle() const { daemon_.settle(); }

  // The child keeps the tables, so that it can migrate the IDs of the channels that it inherits.
  void before_fork();
  void after_fork();
  void after_fork_in_child();

 private:
  void release(EventChannel* channel);

  std::atomic<pid_t> process_ = getpid();
  std::mutex lock_;  // Never held while waiting for the daemon.
  Daemon daemon_{lock_};
  IdTable ids_{daemon_};
  EventChannels channels_{[this](EventChannel* ended) { release(ended); }};
  Commands commands_{daemon_, ids_};
  EventThread thread_{lock_, daemon_, ids_, channels_};
  std::shared_ptr<ParentContext> for_child_;
};

}  // namespace madmux::preload
