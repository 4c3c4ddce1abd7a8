#pragma once

#include "client/preload/command.hpp"
#include "client/preload/events.hpp"

namespace madmux::preload {

// The commands of <rdma/rdma_user_cm.h>: their checks, and which Id they go to. They are called with the
// ServedDevice's lock, and give 0 or an errno.
class CommandHandler {
 public:
  CommandHandler(DaemonLink& daemon, IdTable& ids, Events& events)
      : daemon_(daemon), ids_(ids), events_(events) {}

  int dispatch(ServedChannel& channel, const Command& command);  // all but the next, and GET_EVENT
  // `old` is null if the command's descriptor is no channel.
  int migrate_id(ServedChannel& channel, const Command& command, ServedChannel* old);

 private:
  int dispatch_addressing(ServedChannel& channel, const Command& command);
  template <typename Body, typename Action>
  int on_id(const ServedChannel& channel, const Command& command, Action action);
  int create_id(ServedChannel& channel, const Command& command);
  int destroy_id(ServedChannel& channel, const Command& command);
  int join(const Command& command, const rdma_ucm_join_mcast& body);
  int leave(ServedChannel& channel, const Command& command);
  int set_option(Id& id, const Command& command, const rdma_ucm_set_option& option);
  int transfer(Id& id, const Command& command, const rdma_ucm_set_option& option);

  DaemonLink& daemon_;
  IdTable& ids_;
  Events& events_;
};

}  // namespace madmux::preload
