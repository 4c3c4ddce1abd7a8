#pragma once

#include "src/base/event_loop.hpp"
#include "src/base/unique_fd.hpp"
#include "src/core/common/types.hpp"

namespace madmux {

// Tells when a client has read from its socket. A Unix socket signals EPOLLOUT anew at each such read, but
// only to an edge-triggered watch, which libuv does not offer: hence an epoll set inside libuv's.
class DrainWatch {
 public:
  DrainWatch(EventLoop& loop, std::function<void(ClientId)> on_read);

  bool add(int socket, ClientId client);  // reports once at the start, so no read is missed
  void remove(int socket);

 private:
  void report();

  UniqueFd epoll_;
  std::function<void(ClientId)> on_read_;
  FdWatch watch_;
};

}  // namespace madmux
