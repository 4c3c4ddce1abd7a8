#pragma once

#include "client/preload/channels.hpp"
#include "client/preload/id_table.hpp"

namespace madmux::preload {

// The preload's one thread. It sorts the daemon's events into the channels, sends bursts of calls, and ends
// when it is the process's last, so that the process does.
class EventThread {
 public:
  EventThread(std::mutex& device_lock, Daemon& daemon, IdTable& ids, EventChannels& channels)
      : device_lock_(device_lock), daemon_(daemon), ids_(ids), channels_(channels) {}

  // These are called with the Device's lock.
  int start();        // 0 or an errno; again, it does nothing
  void leave_poll();  // so that it uses no descriptor until the lock is let go of

  // Until then this thread cannot be the last. Wake the thread after setting it.
  static inline std::atomic<bool> main_thread_has_ended = false;

 private:
  void run();
  bool is_last() const;

  std::mutex& device_lock_;
  Daemon& daemon_;
  IdTable& ids_;
  EventChannels& channels_;
  bool is_started_ = false;
  std::mutex polling_;        // held inside poll()
  client::PrivateFd status_;  // /proc/self/stat, which a later chroot() would hide
};

}  // namespace madmux::preload
