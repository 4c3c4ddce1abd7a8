#pragma once

#include "client/preload/address.hpp"
#include "client/preload/command.hpp"
#include "client/preload/daemon.hpp"
#include "client/preload/direct/kernel.hpp"

namespace madmux::preload {

// rdma_resolve_addrinfo() with RAI_SA asks only the subnet administrator. So its commands go unchanged to an
// ID of the kernel's CM on the same port, which also keeps the records. Each gives 0 or an errno.
class ServiceLookup {
 public:
  int resolve(DaemonLink& daemon, const sockaddr_ib& port, const Command& command,
              rdma_ucm_event_resp& answer);
  int query(const Command& command) const { return pass_on(command, offsetof(rdma_ucm_query, id)); }
  sockaddr_ib first_record() const;

 private:
  int pass_on(const Command& command, size_t id_offset) const;

  client::PrivateFd channel_;
  direct::Number id_ = 0;
};

}  // namespace madmux::preload
