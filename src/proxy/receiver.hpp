#pragma once

#include <madmux/socket.h>

#include <deque>
#include <optional>

#include "src/proxy/verbs.hpp"

namespace madmux::proxy {

// Carries the peer's messages into the owner's socket. A buffer is posted again as soon as its message is in
// the socket, and so before any send that could grant its credit. While the socket is full, the messages stay
// in their buffers, and the peer runs out of receives.
class Receiver {
 public:
  // On iWARP there is a spare one, so that only a peer beyond its credits can use them all.
  static unsigned depth(const madmux_socket_info& info) { return info.receives + (info.iwarp ? 1 : 0); }

  Receiver(ibv_qp& qp, const madmux_socket_info& info);  // posts every receive

  void collect();
  bool deliver(int socket);       // true if it has made room for more
  void stop() { qp_ = nullptr; }  // the QP is about to go; what has arrived can still be delivered

  bool has_messages() const { return !arrived_.empty(); }
  // A descriptor was lacking, which no event will announce.
  bool must_retry() const { return must_retry_; }
  bool has_heard_peer() const { return received_ > 0; }
  // The latest message took the last receive. Soft-iWARP answers the next with what looks like a disconnect.
  bool has_run_dry() const { return received_ == posted_ || received_ == dry_at_; }
  int error() const { return error_; }

 private:
  struct Message {
    size_t buffer;
    uint32_t length;
    madmux_message details;

    // An empty datagram alone would look like the end of the socket.
    bool needs_details() const { return length == 0 || details.flags != 0; }
  };

  void send_all(int socket);
  int send_plain(int socket);
  int send_with_details(int socket);
  void post(size_t buffer);

  ibv_qp* qp_;
  Buffers buffers_;
  std::deque<Message> arrived_;
  uint64_t posted_ = 0, received_ = 0;
  std::optional<uint64_t> dry_at_;
  bool must_retry_ = false;
  int error_ = 0;
};

}  // namespace madmux::proxy
