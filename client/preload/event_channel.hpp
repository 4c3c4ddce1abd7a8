#pragma once

#include <pthread.h>

#include <deque>
#include <set>
#include <unordered_map>

#include "client/preload/daemon.hpp"

namespace madmux::preload {

using Handle = uint32_t;  // of an ID, as librdmacm knows it

// One open of the device. The program's descriptor is one end of a socket pair, and the daemon has the other.
// So the kernel provides poll, dup, fork and the last close, at which the daemon ends the channel's IDs. Each
// event is one datagram in it. The socket carries its channel's serial number, and refuses writes, which is
// how commands are noticed.
class ServedChannel {
 public:
  static constexpr uint32_t kSerials = 1 << 24;
  // 0 unless `fd` is a channel, perhaps another process's. It takes no lock, and keeps errno.
  static uint32_t serial_at(int fd);

  // Takes open()'s flags, and gives the program's descriptor, or -1 with errno.
  int open(int flags, const std::function<bool(uint32_t serial)>& is_taken);
  // Gives the daemon its end, unless it has that. 0 or an enum madmux_error.
  int attach(DaemonLink& daemon);
  // Whether the daemon has forgotten it, or is not this process's daemon any more.
  bool is_lost(const DaemonLink& daemon) const {
    return has_hung_up || (number_ != 0 && epoch_ != daemon.epoch());
  }
  bool has_ended(DaemonLink& daemon);  // whether every copy that counts is closed

  uint32_t serial() const { return serial_; }
  uint64_t number() const { return number_; }  // the daemon's; 0 until it is attached
  bool is_at(int fd) const { return serial_at(fd) == serial_; }

  std::set<Handle> ids;                             // those that end with it
  std::unordered_map<madmux_id, Handle> by_number;  // those of them that the daemon knows
  // Events whose Take the daemon may not have seen, with that call's number. A restart sends them again.
  std::deque<std::pair<uint64_t, uint64_t>> taken;
  // A Destroy that was not waited for, and before which the daemon may have sent an event for its ID.
  uint64_t unsettled = 0;
  Handle next_to_remove = 0;           // once it has hung up
  int last_fd = -1;                    // by which the program has used it
  unsigned calls = 0, readers = 0;     // under way; the second are those that wait in the socket
  std::optional<pthread_t> commander;  // whose command is under way, and may have let go of the lock
  bool is_inherited = false;           // it came through fork()
  bool has_hung_up = false, may_be_closed = false, is_lingering = false;

 private:
  bool is_open_here();  // at `last_fd`, or at a copy, which then becomes that

  uint32_t serial_ = 0;
  uint64_t cookie_ = 0, number_ = 0, epoch_ = 0;
  client::PrivateFd far_end_;  // until it is attached
};

}  // namespace madmux::preload
