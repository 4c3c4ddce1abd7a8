#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <set>

#include "proto/socket_name.hpp"
#include "tools/ctl/processes.hpp"
#include "tools/ctl/record.hpp"

namespace madmux::ctl {

// To the CM, every connection and listener behind <madmux/socket.h> belongs to a madmux-proxy. Its real
// owners are the processes that hold its socket.
class SocketHolders {
 public:
  // If the row is a proxy's, names the holders in its place, and gives them.
  std::set<pid_t> annotate(Record& row);

 private:
  struct Socket {
    ino_t inode;
    proxy::InfoName name;
  };
  using SocketsByQp = std::multimap<uint32_t, Socket>;

  static SocketsByQp sockets_of(pid_t proxy);

  std::map<pid_t, SocketsByQp> proxies_;
  std::optional<OpenSockets> open_;
};

}  // namespace madmux::ctl
