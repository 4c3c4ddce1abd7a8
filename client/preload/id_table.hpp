#pragma once

#include "client/preload/id.hpp"

namespace madmux::preload {

// The process's IDs and multicast groups, by librdmacm's handles. It is used with the ServedDevice's lock.
class IdTable {
 public:
  explicit IdTable(DaemonLink& daemon) : daemon_(daemon) {}

  Handle create(madmux_port_space space, madmux_qp_type qp_type, ServedChannel& channel);
  Id& at(Handle handle) { return ids_.at(handle); }
  int look_up(const ServedChannel& channel, Handle handle, Id*& id);  // 0 or an errno
  void forget(Handle handle);                                         // the daemon is not told

  int add_group(Handle owner, uint64_t uid, const library::GroupBody& wish, Handle& group);
  int leave_group(const ServedChannel& channel, Handle group, uint32_t& events_reported);
  void count_event_of(Handle group) { ++groups_.at(group).events_reported; }

 private:
  struct Group {
    Handle owner = 0;
    client::Membership membership{true};  // heritable, so that daemon() stays in the group
    library::GroupBody wish{};
    uint32_t events_reported = 0;
  };

  DaemonLink& daemon_;
  std::map<Handle, Id> ids_;
  std::set<Handle> free_handles_;  // They are reused, since librdmacm's index holds only small ones.
  std::map<Handle, Group> groups_;
  Handle last_group_ = 0;
};

}  // namespace madmux::preload
