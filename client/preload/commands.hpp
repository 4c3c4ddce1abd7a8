#pragma once

#include "client/preload/command.hpp"
#include "client/preload/id_table.hpp"

namespace madmux::preload {

// The commands of <rdma/rdma_user_cm.h>: their checks, and which Id they go to. They are called with the
// Device's lock, and give 0 or an errno.
class Commands {
 public:
  Commands(Daemon& daemon, IdTable& ids) : daemon_(daemon), ids_(ids) {}

  int dispatch(EventChannel& channel, const Command& command);
  // `old` is null if the command's descriptor is no channel.
  int migrate_id(EventChannel& channel, const Command& command, EventChannel* old);

 private:
  int dispatch_addressing(EventChannel& channel, const Command& command);
  template <typename Body, typename Action>
  int on_id(const EventChannel& channel, const Command& command, Action action);
  int create_id(EventChannel& channel, const Command& command);
  int destroy_id(EventChannel& channel, const Command& command);
  int get_event(EventChannel& channel, const Command& command);
  int join(Handle handle, Id& id, const Command& command, const rdma_ucm_join_mcast& body);
  int leave(EventChannel& channel, const Command& command);
  int set_option(Id& id, const rdma_ucm_set_option& option);
  int transfer(const rdma_ucm_set_option& option);

  Daemon& daemon_;
  IdTable& ids_;
};

}  // namespace madmux::preload
