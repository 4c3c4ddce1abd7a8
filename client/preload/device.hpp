#pragma once

#include <unistd.h>

#include <atomic>

#include "client/preload/commands.hpp"

namespace madmux::preload {

// One process's /dev/infiniband/rdma_cm. All its channels share one socket for calls, so the process counts
// as one client. This class has the lock under which its parts are used, and starts no thread.
class ServedDevice {
 public:
  pid_t process() const { return process_; }

  int open_channel(int flags);  // the program's descriptor, or a negative errno
  // 0 or a negative errno. It can be cancelled only while it waits for an event.
  int write(int fd, uint32_t serial, const void* data, size_t size);
  void closed(uint32_t serial);  // one copy of that channel's descriptor was; with 0, any may have been
  // The program is about to take this number from one of our descriptors. 0 or an errno.
  int vacate(int fd);
  DeviceLock& lock() { return lock_; }

  // The child keeps the tables, so that it can migrate the IDs of the channels that it inherits.
  void before_fork();
  void after_fork() { lock_.unlock(); }
  void after_fork_in_child();

 private:
  class Call;
  class CommandLock;
  struct Reading;

  ServedChannel* find(uint32_t serial);
  int execute(ServedChannel& channel, const Command& command);
  int get_event(ServedChannel& channel, const Command& command);
  std::optional<int> deliver(ServedChannel& channel, const Command& command, Reading& reading);
  void review(ServedChannel& channel);

  std::atomic<pid_t> process_ = getpid();
  DeviceLock lock_;
  DaemonLink daemon_{lock_};
  IdTable ids_{daemon_};
  Events events_{daemon_, ids_};
  CommandHandler commands_{daemon_, ids_, events_};
  std::map<uint32_t, ServedChannel> channels_;  // by serial
  // Closed at least once, but not for the last time when that was checked. Oldest check first.
  std::deque<uint32_t> lingering_;
};

}  // namespace madmux::preload
