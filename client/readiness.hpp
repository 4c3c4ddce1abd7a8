#pragma once

#include "client/private_fd.hpp"

namespace madmux::client {

// The descriptor that madmux_fd() gives. It is readable while an event waits, and while the socket needs
// attention.
class Readiness {
 public:
  bool open();  // false, with errno
  int fd() const { return poller_.get(); }

  bool add_socket(int socket);
  void remove_socket(int socket);
  void await_room(int socket, bool awaited);
  void show_events(bool waiting);

 private:
  bool control(int operation, int fd, uint32_t events);

  PrivateFd poller_;
  PrivateFd flag_;
  bool flag_is_up_ = false;
};

}  // namespace madmux::client
