#pragma once

#include <map>
#include <set>

#include "client/preload/event_channel.hpp"
#include "client/preload/id.hpp"

namespace madmux::preload {

// The process's IDs and multicast groups, by librdmacm's handles, and the way from the daemon's events into
// their channels. It is used with the Device's lock.
class IdTable {
 public:
  struct Entry {
    std::shared_ptr<Id> id;  // A command that waits for the daemon holds it too.
    EventChannel* channel;
    uint64_t uid;  // librdmacm's. A request has none, and so no events, until it is accepted.
    uint32_t events_reported = 0;
    uint32_t unread_requests = 0;
    std::set<Handle> groups{};
  };

  // While it lasts, events for unknown IDs are kept: one of them is about to become ours.
  class Expectation {
   public:
    explicit Expectation(IdTable& table) : table_(table) { ++table_.expectations_; }
    Expectation(const Expectation&) = delete;
    ~Expectation();

   private:
    IdTable& table_;
  };

  explicit IdTable(Daemon& daemon) : daemon_(daemon) {}

  Handle create(madmux_port_space space, madmux_qp_type qp_type, EventChannel& channel, uint64_t uid);
  void add_request(Handle listener, const madmux_event& event, const madmux_info& info);
  Entry& at(Handle handle) { return entries_.at(handle); }
  int look_up(const EventChannel& channel, Handle handle, Entry*& entry);  // 0 or an errno
  // Another thread may have destroyed it while a command waited.
  bool is_current(Handle handle, const Id& id) const;
  std::vector<Handle> unread_requests_of(Handle listener);
  void drop_unread_requests(Handle listener);
  void destroy(Handle handle);                    // with its unread requests
  void migrate(Handle handle, EventChannel& to);  // likewise
  void destroy_all(EventChannel& channel);

  Handle add_group(Handle handle, uint64_t uid, std::unique_ptr<client::Membership> membership);
  int leave_group(const EventChannel& channel, Handle group, uint32_t& events_reported);

  void post(Handle handle, rdma_ucm_event_resp event);
  rdma_ucm_event_resp take_event(EventChannel& channel);
  void read_events();
  bool has_unclaimed_events() const { return !unclaimed_.empty(); }

  int resolve(Handle handle, Id& id, const Address& source, const Address& destination, uint32_t timeout_ms);
  bool is_resolving() const { return !resolving_.empty(); }
  void go_on_resolving();
  void forget_parents_work() {
    resolving_.clear();
    unclaimed_.clear();
    expectations_ = 0;
  }

 private:
  struct Group {
    Handle owner;
    std::unique_ptr<client::Membership> membership;
    uint32_t events_reported = 0;
  };

  Handle next_handle() const;
  void add(Handle handle, std::shared_ptr<Id> id, EventChannel& channel, uint64_t uid);
  void remove(Handle handle);
  void unlink();
  void deliver(const client::WaitingEvent& taken);
  bool go_on_resolving(Handle handle);

  Daemon& daemon_;
  std::map<Handle, Entry> entries_;
  std::set<Handle> free_handles_;  // They are reused, since librdmacm's index holds only small ones.
  std::map<Handle, Group> groups_;
  Handle last_group_ = 0;
  std::set<Handle> resolving_;
  Neighbours neighbours_;
  unsigned expectations_ = 0;
  std::vector<client::WaitingEvent> unclaimed_;
};

}  // namespace madmux::preload
