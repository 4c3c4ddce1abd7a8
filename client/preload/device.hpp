#pragma once

#include <unistd.h>

#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "client/preload/command.hpp"
#include "client/preload/event_channel.hpp"
#include "client/preload/id.hpp"

namespace madmux::preload {

// One process's /dev/infiniband/rdma_cm. All its channels share one link to the daemon, so the process counts
// as one client, and migrating an ID is a local matter. A thread sorts the daemon's events into the channels.
class Device {
 public:
  pid_t process() const { return process_; }

  // The program's descriptor, or a negative errno.
  int open_channel(int flags);
  void close_channel(int fd);
  // Like an open file in Linux, a channel and its IDs last until it is closed and no call holds it. The last
  // holder takes the lock. Null if the descriptor is not this process's.
  std::shared_ptr<EventChannel> channel_of(int fd);
  // 0 or an errno. `must_wait` is set if the command has to block until there is an event.
  int execute(EventChannel& channel, const void* data, size_t size, bool& must_wait);
  // Before the process ends: waits a moment for the calls that have returned to reach the daemon.
  void settle() const { daemon_.settle(); }

 private:
  struct Entry {
    std::shared_ptr<Id> id;  // A command that waits for the daemon holds it too.
    EventChannel* channel;
    uint64_t uid;  // librdmacm's. A request has none, and so no events, until it is accepted.
    uint32_t events_reported = 0;
    uint32_t unread_requests = 0;
  };

  // device.cpp: the tables, the link and the thread.
  int link();
  void unlink();
  [[noreturn]] void pump();
  void read_events();
  void deliver(const client::WaitingEvent& taken);
  void deliver_request(const client::WaitingEvent& request);
  void post(Handle handle, rdma_ucm_event_resp event);
  bool go_on_resolving(Handle handle);
  Handle next_handle() const;
  void add(Handle handle, std::shared_ptr<Id> id, EventChannel& channel, uint64_t uid);
  bool is_current(Handle handle, const Id& id) const;
  void remove(Handle handle);
  void release(EventChannel* channel);

  // commands.cpp
  int dispatch(EventChannel& channel, const Command& command);
  int dispatch_addressing(EventChannel& channel, const Command& command);
  int look_up(const EventChannel& channel, Handle handle, Entry*& entry);
  template <typename Body, typename Action>
  int on_id(const EventChannel& channel, const Command& command, Action action);
  int create_id(EventChannel& channel, const Command& command);
  int destroy_id(EventChannel& channel, const Command& command);
  int migrate_id(EventChannel& channel, const Command& command);
  int get_event(EventChannel& channel, const Command& command);
  int resolve(Handle handle, Id& id, const Address& source, const Address& destination, uint32_t timeout_ms);
  int set_option(Id& id, const rdma_ucm_set_option& option);

  const pid_t process_ = getpid();
  std::mutex lock_;  // Never held while waiting for the daemon.
  // Changing channels_ takes both. A call finds its channel by this one, and so ahead of a later close().
  std::mutex channels_lock_;
  Daemon daemon_{lock_};
  bool has_thread_ = false;
  std::map<int, std::shared_ptr<EventChannel>> channels_;
  std::map<Handle, Entry> entries_;
  std::set<Handle> free_handles_;  // They are reused, since librdmacm's index holds only small ones.
  std::set<Handle> resolving_;
  Neighbours neighbours_;
};

}  // namespace madmux::preload
